//! The switch port at the other end of each interface, as lldpd knows it.

use crate::facts::Plug;
use serde_json::Value;
use std::collections::HashMap;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const MAX_BYTES: u64 = 4 << 20;

/// Returns nothing where lldpd is not installed, or does not let this user ask.
pub fn neighbours() -> HashMap<String, Plug> {
    ask_lldpd().map(|json| read(&json)).unwrap_or_default()
}

fn ask_lldpd() -> Option<Value> {
    // An ordinary user's PATH lacks the folder in which distributions put it.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
    let mut command = Command::new("lldpctl");
    command.args(["-f", "json0"]).env("PATH", path);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let output = child.stdout.take()?.take(MAX_BYTES);
    let (sender, parsed) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || sender.send(serde_json::from_reader(output)));
    let json = parsed.recv_timeout(LONGEST_WAIT);
    let _ = child.kill();
    let _ = child.wait();
    json.ok()?.ok()
}

/// An interface that hears several neighbours, as through a switch without LLDP, has none of its own.
fn read(json: &Value) -> HashMap<String, Plug> {
    let mut heard = HashMap::<_, Vec<_>>::new();
    for entry in json["lldp"][0]["interface"].as_array().into_iter().flatten() {
        let text = |value: &Value| value[0]["value"].as_str().map(String::from);
        let [chassis, port] = [&entry["chassis"][0], &entry["port"][0]];
        let is_named = matches!(port["id"][0]["type"].as_str(), Some("ifname" | "local"));
        let port = if is_named { text(&port["id"]) } else { text(&port["descr"]) };
        let switch = text(&chassis["name"]).or(text(&chassis["id"]));
        if let (Some(interface), Some(switch)) = (entry["name"].as_str(), switch) {
            heard.entry(interface.to_owned()).or_default().push(Plug { switch, port });
        }
    }
    heard
        .into_iter()
        .filter(|(_, plugs)| plugs.len() == 1)
        .map(|(name, mut plugs)| (name, plugs.remove(0)))
        .collect()
}

#[test]
fn only_an_interfaces_single_neighbour_counts() {
    let entry = |name: &str, kind: &str| {
        serde_json::json!({
            "name": name,
            "chassis": [{"id": [{"type": "mac", "value": "02:00:00:00:00:01"}], "name": [{"value": "leaf1"}]}],
            "port": [{"id": [{"type": kind, "value": "id"}], "descr": [{"value": "description"}]}],
        })
    };
    let entries =
        [entry("a", "ifname"), entry("b", "mac"), entry("c", "ifname"), entry("c", "mac")];
    let found = read(&serde_json::json!({"lldp": [{"interface": entries}]}));
    let port = |name: &str| found.get(name).and_then(|plug| plug.port.as_deref());
    assert_eq!(["a", "b", "c"].map(port), [Some("id"), Some("description"), None]);
    assert_eq!(found["a"].switch, "leaf1");
}
