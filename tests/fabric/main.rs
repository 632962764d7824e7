//! Tests on the routed fabric that tests/vm/fabric-switches describes. They run on host1.

#[path = "../support/mod.rs"]
mod support;

mod monitor;

use serde_json::Value;
use std::time::Duration;
use support::*;

/// The numbers of leaves, of spines, and of hosts on each leaf.
fn shape() -> [u64; 3] {
    let shape = std::env::var("SHAPE").expect("this test runs on the fabric: `make test-fabric`");
    let numbers: Vec<_> = shape.split('x').map(|number| number.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

fn on(guest: &str, script: &str) -> Line {
    Line::new("ssh").arg(guest).arg(script)
}

/// A change to the switches, which is undone on drop.
struct Planted(String);

impl Planted {
    fn netem(switch: &str, port: &str, how: &str) -> Self {
        let qdisc = |verb| format!("tc -n {switch} qdisc {verb} dev {port} root");
        Self::new(&format!("{} netem {how}", qdisc("add")), qdisc("delete"))
    }

    fn mtu(switch: &str, port: &str) -> Self {
        let set = |mtu| format!("ip -n {switch} link set {port} mtu {mtu}");
        Self::new(&set(1500), set(9000))
    }

    fn new(change: &str, undo: String) -> Self {
        on("switches", change).run().passes();
        Self(undo)
    }
}

impl Drop for Planted {
    fn drop(&mut self) {
        // The routers and the hosts remember dead neighbours and small MTUs.
        let forget = "for router in $(ls /run/netns); do ip -n $router neigh flush all; done";
        on("switches", &format!("{}; {forget}", self.0)).run();
        let [leaves, _, each] = shape();
        for host in 1..=leaves * each {
            on(&format!("host{host}"), "echo 1 >/proc/sys/net/ipv4/route/flush").run();
        }
    }
}

/// Writes a table of all cables, and returns its path.
fn cables(folder: &Folder) -> String {
    let [leaves, spines, each] = shape();
    let mut table = String::new();
    for leaf in 1..=leaves {
        for host in (leaf - 1) * each + 1..=leaf * each {
            table += &format!("host{host} rail0 leaf{leaf} host{host}\n");
        }
        for spine in 1..=spines {
            let [lower, upper] = [1, 0].map(|odd| format!("198.19.{leaf}.{}", 2 * spine + odd));
            table += &format!("leaf{leaf} spine{spine} {lower} spine{spine} leaf{leaf} {upper}\n");
        }
    }
    folder.write("cables", &table)
}

fn mesh() -> Run {
    let [leaves, _, each] = shape();
    let folder = Folder::new();
    let mut mesh = tool(&format!(
        "mesh --hosts host[1-{}] -e -n 200 -s 8k --duration 10ms --json",
        leaves * each
    ))
    .args(&format!("--timeout 30 --topology {}", cables(&folder)))
    .start();
    // To tell two leaves' links apart takes up to 300 s by itself.
    mesh.ends_within(Duration::from_secs(600));
    mesh.finish()
}

/// Plants a fault on another link in each run, upwards and downwards in turn.
fn is_named(code: &str, plant: impl Fn(&str, &str) -> Planted) {
    let [leaves, spines, _] = shape();
    for turn in 0..runs(1) {
        let mut ends =
            [format!("leaf{}", turn / 2 % leaves + 1), format!("spine{}", (turn + 1) % spines + 1)];
        if turn % 2 == 1 {
            ends.reverse();
        }
        let _fault = plant(&ends[0], &ends[1]);
        let run = mesh().fails(&[]);
        let verdict = verdict(&run);
        let [suspect] = &verdict["suspects"].as_array().unwrap()[..] else {
            panic!("{ends:?}: {verdict}")
        };
        println!("{ends:?}: {}", suspect["text"]);
        let has = |name: &String| {
            suspect["switches"].as_array().unwrap().iter().any(|end| end["name"] == **name)
        };
        assert!(
            suspect["part"] == "switch_link" && suspect["code"] == code && ends.iter().all(has),
            "{verdict}"
        );
        assert_eq!(suspect["alternatives"], Value::Array(Vec::new()));
    }
}

#[test]
fn clean_runs_cover_every_link_and_blame_nothing() {
    let [leaves, spines, _] = shape();
    for _ in 0..runs(1) {
        let run = mesh().passes();
        let bisection = run.json().into_iter().find(|line| line["type"] == "load").unwrap();
        assert_eq!(bisection["leaves"].as_array().unwrap().len() as u64, leaves, "{bisection}");
        let found = verdict(&run)["switch_links"].clone();
        let all = leaves * spines;
        assert_eq!(
            found,
            serde_json::json!({"switches": leaves + spines, "links": all, "covered": all, "may_be_more": false})
        );
    }
}

#[test]
fn a_lossy_link_is_named() {
    is_named("loss", |switch, port| Planted::netem(switch, port, "loss 5%"));
}

#[test]
fn a_dead_link_is_named() {
    is_named("unreachable", |switch, port| Planted::netem(switch, port, "loss 100%"));
}

#[test]
fn a_narrow_link_is_named() {
    is_named("path_mtu", Planted::mtu);
}

#[test]
fn a_slow_link_is_named() {
    is_named("slow", |switch, port| Planted::netem(switch, port, "rate 8mbit"));
}

/// Runs a client against the last host, whose leaf is another than host1's.
fn call(words: &str) -> Run {
    let [leaves, _, each] = shape();
    let host = format!("host{}", leaves * each);
    let port = free_port();
    let transport = words.split(' ').next().unwrap();
    let mut server = on(&host, &format!("timeout 200 {TOOL} {transport} -e -p {port}")).start();
    wait_until("the server listens", || server.peek().stdout.contains("waiting"));
    let client = tool(&format!("{words} -e -p {port} {host}")).run();
    server.finish_after(&client);
    client
}

#[test]
fn a_pair_shows_which_of_its_paths_are_bad() {
    let _dead = Planted::netem("leaf1", "spine2", "loss 100%");
    let _lossy = Planted::netem("leaf1", "spine1", "loss 5%");
    let rows = call("rc --paths --json").fails(&[]).json();
    let of_client = || rows.iter().filter(|row| row["from_host"] == "host1");
    let dead = of_client().find(|row| row["state"] == "dead").unwrap();
    assert_eq!(dead["ends_after"], "198.18.1.0", "{rows:?}");
    for row in of_client().filter(|row| row["route"][1].is_string()) {
        assert_eq!(
            row["state"],
            if row["route"][1] == "198.19.1.2" { "lossy" } else { "good" },
            "{row}"
        );
    }
    assert!(of_client().any(|row| row["route"][1] == "198.19.1.2"), "{rows:?}");
}

#[test]
fn a_pair_blames_no_other_path_for_a_narrow_one() {
    let _narrow = Planted::mtu("leaf1", "spine2");
    let rows = call("rc --paths --json").fails(&[]).json();
    let narrow = rows.iter().filter(|row| row["from_host"] == "host1" && row["state"] == "narrow");
    let spines: Vec<_> = narrow.filter_map(|row| row["route"][1].as_str()).collect();
    assert_eq!(spines, ["198.19.1.4"], "{rows:?}");
}

#[test]
fn a_stall_on_some_qps_says_where_their_flows_end() {
    // With half the spines, all 16 flows of the probe fare alike in 1 of 30,000 runs.
    let [_, spines, _] = shape();
    let dead = |spine| Planted::netem("leaf1", &format!("spine{spine}"), "loss 100%");
    let _dead: Vec<_> = (1..=spines / 2).map(dead).collect();
    let run = call("rc -q 32 -n 160 -s 64 --timeout 4");
    run.fails(&["of 16 flows are dead after the router"]);
}

/// Streams that ran one after another would each get the whole of the target's link.
#[test]
fn the_streams_of_an_incast_share_their_targets_link() {
    let [leaves, _, each] = shape();
    let limit = |host: u64| {
        Planted::netem(
            &format!("leaf{}", (host - 1) / each + 1),
            &format!("host{host}"),
            "rate 16mbit",
        )
    };
    let _limits: Vec<_> = (1..=leaves * each).map(limit).collect();
    let mesh =
        tool(&format!("mesh --hosts host[1-{}] -e -n 10 -s 2k --duration 300ms", leaves * each));
    let run = mesh.args("--timeout 30 --margin 90% --quick --load incast --json").run().passes();
    let load = run.json().into_iter().find(|line| line["type"] == "load").unwrap();
    println!("{load}");
    assert!(
        load["hosts"].as_array().unwrap().len() > 2 && load["mbit_per_s"].as_f64() < Some(24.0),
        "{load}"
    );
}
