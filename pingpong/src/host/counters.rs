//! A port's error and retransmission counters: the standard ones, and its driver's.

use super::sysfs::{Sysfs, names, text};
use crate::causes::counters::meaning;
use crate::diagnosis::Counters;
use std::path::PathBuf;
use std::time::Duration;

impl Sysfs {
    /// Some drivers count for the whole device.
    fn counter_folders(&self, device: &str, port: u8) -> [PathBuf; 3] {
        let port = self.device(device).join(format!("ports/{port}"));
        [self.device(device).join("hw_counters"), port.join("counters"), port.join("hw_counters")]
    }

    /// `None` if it has none that can be read.
    pub fn counters(&self, device: &str, port: u8) -> Option<Counters> {
        let mut counters = Counters::new();
        for folder in self.counter_folders(device, port) {
            let wanted =
                names(&folder).into_iter().flatten().filter(|name| meaning(name).is_some());
            let read =
                |name: String| text(folder.join(&name))?.parse().ok().map(|count| (name, count));
            counters.extend(wanted.filter_map(read));
        }
        (!counters.is_empty()).then_some(counters)
    }

    /// By how much those that moved have grown.
    pub fn counters_since(&self, device: &str, port: u8, before: &Counters) -> Option<Counters> {
        const LONGEST_TICK_MS: u64 = 10;
        // The kernel repeats a driver's last answer for this long.
        let lifespan = |folder: &PathBuf| text(folder.join("lifespan"))?.parse::<u64>().ok();
        if let Some(millis) = self.counter_folders(device, port).iter().filter_map(lifespan).max() {
            std::thread::sleep(Duration::from_millis(millis.min(200) + LONGEST_TICK_MS));
        }
        let growth = |(name, now): (String, u64)| {
            // One that is less than it was has been reset, or has wrapped.
            let growth = now.checked_sub(*before.get(&name)?).unwrap_or(now);
            (growth > 0).then_some((name, growth))
        };
        Some(self.counters(device, port)?.into_iter().filter_map(growth).collect())
    }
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
