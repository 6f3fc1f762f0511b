//! How the library finds its host and its peers, and when it steps aside.

use crate::harness::{Job, Library};

#[test]
fn the_hosts_run_by_themselves() {
    for library in Library::each() {
        let run = Job::new(library, 2, "hello.c").without_allround().run();
        assert_eq!(run.assert_success().stdout, "hello from 2 ranks\n");
    }
}
