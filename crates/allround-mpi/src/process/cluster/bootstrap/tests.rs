use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(20);
const FIRSTS: [u32; 3] = [0, 2, 4];

/// The verdicts of nodes of two ranks each, in a job of six. `before` is told each node's accesses, and their number.
fn watched(
    place: &Path,
    nodes: &[(u32, u64)],
    backoff: Duration,
    before: impl Fn(u32, usize, Access) + Sync,
) -> Vec<Verdict> {
    let answer = |&(first, settings)| {
        let accesses = AtomicUsize::new(0);
        let before = &|access| before(first, accesses.fetch_add(1, Relaxed), access);
        Bootstrap { before, ..Bootstrap::new(place, 7, backoff) }.answer(Answer { first, ranks: 2, settings }, 6)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = nodes.iter().map(|node| scope.spawn(move || answer(node))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn hold(place: &Path, nodes: &[(u32, u64)], backoff: Duration) -> Vec<Verdict> {
    watched(place, nodes, backoff, |_, _, _| {})
}

fn causes(verdicts: Vec<Verdict>) -> Vec<String> {
    let cause = |verdict| if let Verdict::No(cause) = verdict { cause } else { panic!("a node said yes") };
    verdicts.into_iter().filter_map(cause).collect()
}

/// Whether the verdict is yes, which it must be on all nodes or on none.
#[track_caller]
fn common(verdicts: &[Verdict], case: impl std::fmt::Debug) -> bool {
    let ayes = verdicts.iter().filter(|verdict| **verdict == Verdict::Yes).count();
    assert!(ayes == 0 || ayes == verdicts.len(), "{case:?}: {verdicts:?}");
    ayes > 0
}

/// Holds a bootstrap for each access of the first node and of another, in which `upset` comes before that access.
fn upset_each_access(upset: impl Fn(&Path) + Sync) {
    let upset_at = |victim, step| {
        let place = tempfile::tempdir().unwrap();
        let verdicts = watched(place.path(), &FIRSTS.map(|first| (first, 1)), SHORT, |first, number, _| {
            if (first, number) == (victim, step) {
                upset(place.path());
            }
        });
        common(&verdicts, (victim, step));
    };
    for steps in (0..32).collect::<Vec<_>>().chunks(4) {
        thread::scope(|scope| {
            for (victim, step) in steps.iter().flat_map(|&step| [(0, step), (2, step)]) {
                scope.spawn(move || upset_at(victim, step));
            }
        });
    }
}

#[test]
fn all_nodes_say_yes_when_all_are_there_and_nothing_is_left() {
    let place = tempfile::tempdir().unwrap();
    assert!(common(&hold(place.path(), &[(0, 1), (2, 1), (4, 1)], LONG), ()));
    Bootstrap::new(place.path(), 7, LONG).clear();
    assert_eq!(fs::read_dir(&place).unwrap().count(), 0);
}

#[test]
fn other_settings_are_reported_once() {
    let place = tempfile::tempdir().unwrap();
    let causes = causes(hold(place.path(), &[(0, 1), (2, 1), (4, 9)], LONG));
    assert_eq!(causes, ["the nodes differ in allround's version or settings"]);
}

#[test]
fn a_node_that_comes_after_the_verdict_abides_by_it() {
    for (early, late, cause) in [(0, 2, "only 2 of 6 ranks"), (2, 0, "the first node did not come")] {
        let place = tempfile::tempdir().unwrap();
        assert!(causes(hold(place.path(), &[(early, 1)], SHORT))[0].starts_with(cause));
        assert!(causes(hold(place.path(), &[(late, 1), (4, 1)], LONG)).is_empty());
    }
}

#[test]
fn a_node_without_the_engine_ends_the_wait() {
    let place = tempfile::tempdir().unwrap();
    assert!(Bootstrap::new(place.path(), 7, LONG).decline());
    assert!(causes(hold(place.path(), &[(0, 1), (2, 1)], LONG)).is_empty());
}

#[test]
fn an_earlier_jobs_yes_does_not_count() {
    let place = tempfile::tempdir().unwrap();
    assert!(common(&hold(place.path(), &[(0, 1), (2, 1), (4, 1)], LONG), ()));
    assert!(!common(&hold(place.path(), &[(0, 1), (2, 1)], LONG), ()));
}

#[test]
fn the_verdict_is_one_whatever_is_delayed() {
    upset_each_access(|_| thread::sleep(10 * SHORT));
}

#[test]
fn the_verdict_is_one_whenever_the_folder_is_cleared() {
    upset_each_access(|place| _ = fs::remove_dir_all(place));
    upset_each_access(|place| {
        thread::sleep(5 * SHORT);
        let _ = fs::remove_dir_all(place);
    });
}

#[test]
fn a_node_that_sleeps_through_the_yes_and_its_removal_still_learns_it() {
    let place = tempfile::tempdir().unwrap();
    let bootstrap = Bootstrap::new(place.path(), 7, LONG);
    let sleeper = Answer { first: 2, ranks: 2, settings: 1 };
    let has_slept = std::sync::atomic::AtomicBool::new(false);
    let verdicts = watched(place.path(), &FIRSTS.map(|first| (first, 1)), LONG, |first, _, _| {
        if first == sleeper.first && bootstrap.exists(&sleeper.name()).unwrap() && !has_slept.swap(true, Relaxed) {
            while !bootstrap.exists(YES).unwrap() {
                thread::sleep(SHORT);
            }
            bootstrap.clear();
        }
    });
    assert!(common(&verdicts, ()) && has_slept.into_inner());
}

#[test]
fn only_the_first_node_lists_the_answers_and_not_at_every_poll() {
    let place = tempfile::tempdir().unwrap();
    let listings = AtomicUsize::new(0);
    watched(place.path(), &[(0, 1), (2, 1)], 25 * SHORT, |first, _, access| {
        if access == Access::Listing {
            assert_eq!(first, 0);
            listings.fetch_add(1, Relaxed);
        }
    });
    // One for each doubling from 4 to 500 ms, one for each of the folder's two states, and the last.
    assert!((1..=11).contains(&listings.into_inner()));
}
