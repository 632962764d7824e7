//! A port's error and retransmission counters: the standard ones, and its driver's.

use super::sysfs::{Sysfs, names, text};
use crate::causes::counters::{kind, meaning};
use crate::diagnosis::Counters;
use std::path::PathBuf;
use std::time::Duration;

/// The files of some counters. Listing them takes longer than reading them.
pub struct CounterFiles(Vec<PathBuf>);

impl CounterFiles {
    /// Leaves out the counters that cannot be read.
    pub fn read(&self) -> Counters {
        let read = |path: &PathBuf| {
            Some((path.file_name()?.to_str()?.to_owned(), text(path.clone())?.parse().ok()?))
        };
        self.0.iter().filter_map(read).collect()
    }
}

impl Sysfs {
    /// Some drivers count for the whole device.
    fn counter_folders(&self, device: &str, port: u8) -> [PathBuf; 3] {
        let port = self.device(device).join(format!("ports/{port}"));
        [self.device(device).join("hw_counters"), port.join("counters"), port.join("hw_counters")]
    }

    fn counter_files(&self, device: &str, port: u8, is_wanted: fn(&str) -> bool) -> CounterFiles {
        let mut files = Vec::new();
        for folder in self.counter_folders(device, port) {
            let wanted = names(&folder).into_iter().flatten().filter(|name| is_wanted(name));
            files.extend(wanted.map(|name| folder.join(name)));
        }
        CounterFiles(files)
    }

    /// Reads the port's error counters. Returns `None` if none can be read.
    pub fn counters(&self, device: &str, port: u8) -> Option<Counters> {
        let counters = self.counter_files(device, port, |name| meaning(name).is_some()).read();
        (!counters.is_empty()).then_some(counters)
    }

    /// Returns the growth of each counter that has changed since `before`.
    pub fn counters_since(&self, device: &str, port: u8, before: &Counters) -> Option<Counters> {
        self.wait_for_fresh_counters(device, port);
        Some(growth(before, &self.counters(device, port)?))
    }

    /// Lists the counters that have a `kind`. On Ethernet, only the `interface` counts damaged
    /// frames and every loss of carrier.
    pub fn link_counters(&self, device: &str, port: u8, interface: Option<&str>) -> CounterFiles {
        let mut files = self.counter_files(device, port, |name| kind(name).is_some());
        if let Some(interface) = interface {
            let folder = self.0.join("sys/class/net").join(interface);
            let names =
                ["carrier_down_count", "statistics/rx_crc_errors", "statistics/rx_frame_errors"];
            files.0.extend(names.map(|name| folder.join(name)));
        }
        files
    }

    /// Sleeps until the counters are current. The kernel caches a driver's counters for their
    /// `lifespan`.
    pub fn wait_for_fresh_counters(&self, device: &str, port: u8) {
        const LONGEST_TICK_MS: u64 = 10;
        let lifespan = |folder: &PathBuf| text(folder.join("lifespan"))?.parse::<u64>().ok();
        if let Some(millis) = self.counter_folders(device, port).iter().filter_map(lifespan).max() {
            std::thread::sleep(Duration::from_millis(millis.min(200) + LONGEST_TICK_MS));
        }
    }
}

/// Returns the growth of each counter that has changed.
pub fn growth(before: &Counters, after: &Counters) -> Counters {
    let grown = |(name, &now): (&String, &u64)| {
        // A counter that has decreased was reset or has wrapped.
        let growth = now.checked_sub(*before.get(name)?).unwrap_or(now);
        (growth > 0).then(|| (name.clone(), growth))
    };
    after.iter().filter_map(grown).collect()
}

#[test]
fn a_links_counters_include_congestion_and_the_interfaces() {
    let tree = super::sysfs::tests::Tree::new();
    tree.add(
        "sys/class/infiniband/mlx5_0/ports/1",
        "counters/port_xmit_wait=5\ncounters/port_xmit_data=9\nhw_counters/packet_seq_err=1",
    );
    tree.add("sys/class/net/r0", "carrier_down_count=2\nstatistics/rx_crc_errors=3");
    let found = serde_json::json!(tree.0.link_counters("mlx5_0", 1, Some("r0")).read());
    let expected = serde_json::json!({
        "port_xmit_wait": 5, "packet_seq_err": 1, "carrier_down_count": 2, "rx_crc_errors": 3
    });
    assert_eq!(found, expected);
}

#[test]
fn only_trouble_that_has_grown_is_reported() {
    let tree = super::sysfs::tests::Tree::new();
    let set = |lines| tree.add("sys/class/infiniband/mlx5_0", lines);
    set("ports/1/counters/symbol_error=7\nports/1/counters/link_downed=3\nhw_counters/rx_drops=1
        ports/1/counters/port_xmit_data=5\nports/1/hw_counters/packet_seq_err=900
        ports/1/hw_counters/lifespan=12\nports/2/counters/port_rcv_errors=N/A (no PMA)");
    let before = tree.0.counters("mlx5_0", 1).unwrap();
    assert_eq!(tree.0.counters_since("mlx5_0", 1, &before), Some(Counters::new()));
    set("ports/1/counters/symbol_error=9\nports/1/counters/port_xmit_data=99\nhw_counters/rx_drops=2
        ports/1/hw_counters/packet_seq_err=4");
    let moved = serde_json::json!(tree.0.counters_since("mlx5_0", 1, &before));
    assert_eq!(moved, serde_json::json!({"symbol_error": 2, "rx_drops": 1, "packet_seq_err": 4}));
    assert_eq!(tree.0.counters("mlx5_0", 2).map(|counters| counters.len()), Some(1));
    assert_eq!(tree.0.counters("sim0", 1), None);
}
