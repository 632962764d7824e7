//! Running commands on the hosts, and breaking what lies between them.

use crate::support::*;

/// The server's addresses.
pub const MANAGEMENT: &str = "host2";
pub const RAIL0: &str = "198.18.0.2";
pub const RAIL1: &str = "198.18.1.2";

fn on(host: u8, script: &str) -> Line {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(name, "host1\n", "this test runs in the cluster: `make test-cluster`");
    if host == 1 {
        Line::shell(script)
    } else {
        Line::new("ssh").arg(&format!("host{host}")).arg(script)
    }
}

/// Starts a server on host2, and returns once it listens.
pub fn serve_on_host2(server: Line) -> (Process, u16) {
    let port = free_port();
    let script = format!(
        "timeout 100 env {} -p {port} & \
         until grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6 || ! kill -0 $!; \
         do sleep 0.1; done; echo listening >&2; wait $!",
        server.for_shell()
    );
    let mut server = on(2, &script).start();
    wait_until("the server listens", || server.peek().stderr.contains("listening\n"));
    (server, port)
}

/// Returns the server's run and the client's.
pub fn across(server: Line, client: Line, address: &str) -> [Run; 2] {
    let (server, port) = serve_on_host2(server);
    let client = client.args(&format!("-p {port} {address}")).run();
    let mut server = server.finish_after(&client);
    server.stderr = server.stderr.replace("listening\n", "");
    [server, client]
}

/// A change to a host, which is undone on drop.
pub struct Changed(Line);

impl Changed {
    pub fn on(host: u8, change: &str, undo: &str) -> Self {
        let changed = Self(on(host, undo));
        on(host, &format!("set -e; {change}")).run().passes();
        changed
    }
}

impl Drop for Changed {
    fn drop(&mut self) {
        self.0.clone().run();
    }
}
