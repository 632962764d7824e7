//! The host's report for Prometheus.

use super::HostReport;
use crate::commands::prometheus::Metrics;
use crate::diagnosis::PortState;
use std::collections::BTreeMap;

pub fn of_verdict(pass: bool) -> Metrics {
    let mut metrics = Metrics::new("doctor");
    metrics.add("pass", "Whether the exit status is 0.", &[], f64::from(pass));
    metrics
}

pub fn of(host: &HostReport, pass: bool) -> Metrics {
    let mut metrics = of_verdict(pass);
    metrics.add("devices", "Devices that open.", &[], host.devices.len() as f64);
    let mut problems = BTreeMap::<_, f64>::new();
    for problem in &host.problems {
        *problems.entry(&*problem.code).or_default() += 1.0;
    }
    for (code, count) in problems {
        metrics.add("problems", "Problems with that code.", &[("code", code)], count);
    }
    for device in &host.devices {
        for port in &device.ports {
            let labels = [("device", &*device.name), ("port", &port.port.to_string())];
            let active = f64::from(port.state == PortState::Active);
            metrics.add("port_active", "Whether the port is active.", &labels, active);
            metrics.add("port_mtu_bytes", "Its active MTU.", &labels, port.active_mtu.into());
            if let Some(rate) = port.gbit_per_s {
                metrics.add(
                    "port_rate_bytes_per_second",
                    "Its link's rate.",
                    &labels,
                    rate * 1e9 / 8.0,
                );
            }
        }
    }
    metrics
}
