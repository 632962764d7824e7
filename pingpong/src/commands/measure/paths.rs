//! Showing the result of `--paths`.

use crate::causes::paths::{OneWayPaths, PathRow, PathState};
use crate::commands::figures::rounded;
use crate::diagnosis::escape;
use serde_json::{Value, json};

pub fn text(OneWayPaths { from, to, rows }: &OneWayPaths) -> String {
    let mut text = format!("From {from} to {to}:\n");
    for row in rows {
        let flows = if row.flows == 1 { "flow " } else { "flows" };
        text += &format!("{:4} {flows}  {}: {}\n", row.flows, route(row), state(row));
    }
    text
}

fn route(row: &PathRow) -> String {
    let Some(hops) = &row.route else { return "route unknown".into() };
    let hops = hops.iter().map(|hop| hop.map_or("*".into(), |address| address.to_string()));
    format!("via {}", hops.collect::<Vec<_>>().join(" > "))
}

fn state(row: &PathRow) -> String {
    let lost = || rounded(100.0 * row.lost.unwrap_or(0) as f64 / row.sent.unwrap_or(1) as f64);
    let mtu = row.path_mtu.unwrap_or(0);
    let fault = match row.state {
        PathState::Good if row.lost > Some(0) => return format!("good, with {}% lost", lost()),
        PathState::Good => return "good".into(),
        PathState::Unjudged => {
            return format!(
                "not judged above {mtu} bytes: the host may keep to another path's MTU"
            );
        }
        PathState::Lossy => format!("LOSES {}% of packets", lost()),
        PathState::Narrow => format!("DROPS packets above {mtu} bytes"),
        PathState::Dead => "DEAD".into(),
    };
    let place = row.ends_after.map_or(String::new(), |router| format!(" after {router}"));
    format!("{fault}{place}, as with --flow-label {}", row.flow_label)
}

pub fn json_lines(OneWayPaths { from, to, rows }: &OneWayPaths) -> impl Iterator<Item = Value> {
    rows.iter().map(move |row| {
        let mut line = json!(row);
        line["type"] = "path".into();
        for (prefix, place) in [("from", from), ("to", to)] {
            line[format!("{prefix}_host")] = escape(&place.host).into();
            line[format!("{prefix}_device")] = escape(&place.end.device).into();
        }
        line
    })
}
