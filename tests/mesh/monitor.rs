//! `--monitor`.

use crate::support::*;
use std::io::{Read, Write};
use std::net::TcpStream;

fn get(port: u16, path: &str) -> String {
    let mut answer = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
    }
    answer
}

fn has_probed(port: u16, ports: usize) {
    let is_probed = |line: &&str| line.contains("_port_probed{") && line.ends_with(" 1");
    wait_until("the ports are probed", || {
        get(port, "/metrics").lines().filter(is_probed).count() == ports
    });
}

#[test]
fn faulty_ports_are_named_and_listed_until_the_monitor_ends() {
    let folder = Folder::new();
    let port = free_port();
    let mut head = monitor_on_sim(5, "--devices 3")
        .with_fault("gpu2", "sim0:loss=5%")
        .with_fault("gpu3", "sim1:loss=100%")
        .with_fault("gpu4", "sim2:down@3s")
        .args(&format!("--json --listen {port} --drain-list {}", folder.write("list", "")))
        .start();
    wait_until("three hosts are listed", || folder.read("list").lines().count() == 3);
    let metrics = get(port, "/metrics");
    for labels in [
        r#"host="gpu2",device="sim0",code="loss""#,
        r#"host="gpu3",device="sim1",code="unreachable""#,
        r#"host="gpu4",device="sim2",code="#,
        "pingpong_monitor_suspects 3",
    ] {
        assert!(metrics.contains(labels), "{metrics}");
    }
    assert!(get(port, "/").starts_with("HTTP/1.1 404"));
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    head.signal(libc::SIGTERM);
    let run = head.finish().passes();
    assert!(events(&run).iter().any(|event| event["text"] == "gpu4 sim2 went down"), "{run}");
    assert_eq!(folder.read("list"), "");
}

/// Returns the monitor as a service on each of four hosts.
fn services(metrics_port: u16) -> [Line; 4] {
    let port = free_port();
    [1, 2, 3, 4].map(|host| {
        tool(&format!(
            "mesh --monitor --json --timeout 5 --head localhost --bind 127.0.0.1 -p {port}"
        ))
        .args(&format!("--listen {metrics_port} --name gpu{host}"))
        .on_sim(&format!("--host {host}"))
        .env("PINGPONG_MESH_HOSTS", "gpu[1-4]")
        .env(KEY, "of this test")
    })
}

#[test]
fn a_host_that_is_starved_stopped_or_restarted_is_no_suspect() {
    let port = free_port();
    let lines = services(port);
    let [mut head, mut starved, mut stopped, _other] = lines.clone().map(Line::start);
    has_probed(port, 4);
    stopped.signal(libc::SIGSTOP);
    for _ in 0..6 {
        starved.signal(libc::SIGSTOP);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        starved.signal(libc::SIGCONT);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    has_printed(&mut head, "gpu3 left: ");
    has_probed(port, 3);
    assert!(get(port, "/metrics").contains("host_up{host=\"gpu3\"} 0"));
    stopped.signal(libc::SIGKILL);
    let _again = lines[2].clone().start();
    has_printed(&mut head, "gpu3 has joined");
    has_probed(port, 4);
    let metrics = get(port, "/metrics");
    assert!(metrics.contains("pingpong_monitor_suspects 0"), "{metrics}");
    assert!(!head.peek().stdout.contains("suspect"), "{}", head.peek());
}

#[test]
fn a_host_that_starts_late_is_monitored_too() {
    let port = free_port();
    let [first, second, third, late] = services(port).map(|line| line.args("--start-timeout 3s"));
    let _early = [first, second, third].map(Line::start);
    has_probed(port, 3);
    let _late = late.start();
    has_probed(port, 4);
}

#[test]
fn an_option_that_a_monitor_would_ignore_is_refused() {
    monitor_on_sim(2, "").args("--min-bw 1G").run().cannot_judge(&["has no --min-bw"]);
    mesh_on_sim(2, "").args("--listen 9000").run().cannot_judge(&["needs --monitor"]);
}

#[test]
fn the_only_link_of_two_hosts_is_watched() {
    let mut head = monitor_on_sim(2, "").with_fault("gpu2", "sim0:loss=100%@2s").start();
    has_printed(&mut head, "no packet passes");
}

#[test]
fn what_a_monitor_cannot_follow_is_no_suspect() {
    let folder = Folder::new();
    let mut head = monitor_on_sim(5, "")
        .env("MESH_gpu1", "--mtu 2048")
        .with_fault("gpu2", "sim0:loss=0.3%")
        .with_fault("gpu3", "sim0:down --fault sim0:up@8s")
        .args(&format!("--max-loss 4% --drain-list {}", folder.write("list", "")))
        .start();
    has_printed(&mut head, "gpu3 sim0 came up");
    std::thread::sleep(std::time::Duration::from_secs(6));
    let list = folder.read("list");
    assert!(list.starts_with("gpu3\t") && list.lines().count() == 1, "{list}");
}
