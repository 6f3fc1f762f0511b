//! Where on its node this rank runs.

use std::fs;
use std::path::Path;

use allround_plan::Place;

use crate::cores::{affinity, cpus};

/// The socket, NUMA node and cache that the calling thread is bound within, on a node numbered 0.
pub fn own_place() -> Place {
    place_under(Path::new("/sys/devices/system"), &cpus(&affinity()).map(|cpu| cpu as u32).collect::<Vec<_>>())
}

fn place_under(root: &Path, cpus: &[u32]) -> Place {
    Place::from_sysfs(0, cpus, |path| fs::read_to_string(root.join(path)).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_below_the_root_and_may_be_missing() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(place_under(root.path(), &[5]), Place::on(0));
        let topology = root.path().join("cpu/cpu5/topology");
        fs::create_dir_all(&topology).unwrap();
        fs::write(topology.join("package_cpus_list"), "4-7\n").unwrap();
        assert_eq!(place_under(root.path(), &[5]), Place { socket: 4, ..Place::on(0) });
    }
}
