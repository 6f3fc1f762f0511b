//! The text that the benchmark prints.

use allround_measure::case::Kind;
use allround_measure::measure::Timing;

/// The column titles, for one side or for two.
pub fn titles(sides: usize) -> String {
    let ours = format!(
        "{:20}{:>11}{:>12}{:>8}{:>12}{:>12}{:>7}",
        "collective", "bytes", "time us", "spread", "algbw GB/s", "busbw GB/s", "floor"
    );
    if sides == 1 {
        ours
    } else {
        format!("{ours}{:>12}{:>8}{:>12}{:>9}", "host us", "spread", "host busbw", "speedup")
    }
}

/// `floor` is the least time that the machine allows, in seconds.
pub fn row(kind: Kind, bytes: usize, ranks: usize, timings: &[Timing], floor: f64) -> String {
    let cells = |timing: &Timing| match *timing {
        Timing::Wrong => ["WRONG", "-", "-", "-"].map(String::from),
        Timing::Right { seconds, spread } => {
            let bandwidth = |factor: f64| {
                if bytes == 0 { "-".into() } else { format!("{:.3}", factor * bytes as f64 / seconds / 1e9) }
            };
            let spread = format!("{:.0}%", spread * 100.0);
            [format!("{:.3}", seconds * 1e6), spread, bandwidth(1.0), bandwidth(kind.bus_factor(ranks))]
        }
    };
    let [time, spread, algorithm, bus] = cells(&timings[0]);
    let share = match timings[0] {
        Timing::Right { seconds, .. } => format!("{:.0}%", 100.0 * floor / seconds),
        Timing::Wrong => "-".into(),
    };
    let ours = format!("{:20} {bytes:>10} {time:>11} {spread:>7} {algorithm:>11} {bus:>11} {share:>6}", kind.name());
    let Some([time, spread, _, bus]) = timings.get(1).map(cells) else { return ours };
    let speedup = speedup(timings).map_or("-".into(), |speedup| format!("{speedup:.2}x"));
    format!("{ours} {time:>11} {spread:>7} {bus:>11} {speedup:>8}")
}

/// The host's time over ours, if both were right.
pub fn speedup(timings: &[Timing]) -> Option<f64> {
    let [Timing::Right { seconds: ours, .. }, Timing::Right { seconds: host, .. }] = timings else { return None };
    Some(host / ours)
}

pub fn mean_speedup(speedups: &[f64]) -> String {
    let mean = (speedups.iter().map(|speedup| speedup.ln()).sum::<f64>() / speedups.len() as f64).exp();
    let (least, most) =
        speedups.iter().fold((f64::INFINITY, 0.0), |(least, most), &next| (next.min(least), next.max(most)));
    format!("Speedup over the host: {mean:.2}x (geometric mean of the rows; from {least:.2}x to {most:.2}x).")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bandwidths_follow_nccl_tests() {
        let timing = |seconds| Timing::Right { seconds, spread: 0.031 };
        let words = |kind, timings: &[Timing]| {
            row(kind, 8_000_000, 4, timings, 4e-4).split_whitespace().skip(2).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            words(Kind::Allreduce, &[timing(1e-3), timing(4e-3)]),
            "1000.000 3% 8.000 12.000 40% 4000.000 3% 3.000 4.00x"
        );
        assert_eq!(words(Kind::Allgather, &[timing(1e-3)]), "1000.000 3% 8.000 6.000 40%");
        assert_eq!(words(Kind::Bcast, &[timing(1e-3), Timing::Wrong]), "1000.000 3% 8.000 8.000 40% WRONG - - -");
        assert!(mean_speedup(&[0.5, 8.0]).contains("2.00x (geometric mean of the rows; from 0.50x to 8.00x)"));
    }
}
