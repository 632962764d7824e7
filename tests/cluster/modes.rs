//! Each way to measure, between two kernels.

use crate::hosts::*;
use crate::support::*;
use serde_json::Value;

/// An `ibv_pingpong serve` that runs on host2.
pub struct Server {
    port: u16,
    _process: Changed,
}

impl Server {
    pub fn start(options: &str) -> Self {
        let port = free_port();
        let start = format!(
            "{TOOL} serve -p {port} {options} &>/dev/null & echo $! >/run/{port}.pid; \
             until grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp*; do kill -0 $!; sleep 0.1; done"
        );
        Self { port, _process: Changed::on(2, &start, &format!("kill $(cat /run/{port}.pid)")) }
    }

    pub fn called(&self, client: Line, address: &str) -> Run {
        client.args(&format!("-p {} {address}", self.port)).run()
    }

    pub fn passes(&self, mode: &str, address: &str) -> Value {
        let row = self.called(tool(mode).args("-n 53 --json"), address).passes().json().remove(0);
        let iters = if mode.contains("--bidirectional") { 106 } else { 53 };
        assert!(row["iters"] == iters && row["lost"] == 0, "{mode}: {row}");
        row
    }

    pub fn finds_corruption(&self, mode: &str, address: &str) {
        self.called(tool(mode).args("-n 100 -c").sabotaged("corrupt"), address)
            .fails(&["corrupt data"]);
    }
}

#[test]
fn each_passes_with_every_byte_checked() {
    // Once its link has been down, a Soft-RoCE device's QP 1 stays in error, and rdma_cm needs
    // that QP.
    let renew = "rdma link del rxe1; rdma link add rxe1 type rxe netdev rail1";
    let _renewed = [1, 2].map(|host| Changed::on(host, renew, "true"));
    let server = Server::start("");
    for mode in EXTENDED_MODES.iter().filter(|mode| !mode.starts_with("xrc")) {
        let row = server.passes(&format!("{mode} -c"), RAIL1);
        assert!(row["checked"] == true && row["remote_device"] == "rxe1", "{row}");
    }
    let refused = server.called(tool("xrc"), RAIL1).fails(&["xrc"]);
    assert_eq!(refused.stderr.lines().count(), 1, "{refused}");
}
