//! What stands above the columns.

use super::columns::Style;
use crate::commands::figures;
use crate::measure::{Row, Setup};
use crate::peer::Record;
use crate::run::Rate;
use crate::settings::Memory;

const TERMINAL_WIDTH: usize = 80;

/// Piped, it is one line.
pub fn of_sizes(row: &Row, style: Style) -> String {
    let (setup, device) = (&row.setup, row.circumstances.device.as_deref().unwrap_or_default());
    let [local, remote] = [&row.local, &row.remote].map(|record: &Record| {
        if record.has_gid() { record.gid.to_string() } else { format!("LID {}", record.lid) }
    });
    let mut phrases = vec![
        format!("{} {} on {device}", setup.transport, setup.op.name()),
        format!("{local} to {remote}"),
    ];
    phrases.extend(row.circumstances.mtu.map(|mtu| format!("MTU {mtu}")));
    let traits = [(setup.reliable, "reliable"), (setup.checked, "every byte checked")];
    phrases.extend(traits.into_iter().filter(|one| one.0).map(|one| one.1.into()));
    let what = match (row.seconds, setup.window) {
        (None, _) => "served; the client has the figures".into(),
        (_, 1) => "whole round trips, in microseconds".into(),
        (_, window) => {
            let ways = if setup.bidirectional { "both ways together" } else { "one way" };
            let apart = setup.qps > 1 && !setup.transport.caps().many_qps;
            let each = if apart {
                " on each QP"
            } else if setup.bidirectional {
                " each way"
            } else {
                ""
            };
            format!("{ways}, with {window} messages in flight{each}")
        }
    };
    if style == Style::Piped {
        let class = row.circumstances.traffic_class.filter(|&class| class != 0);
        phrases.extend(class.map(|class| format!("traffic class {class}")));
        return format!("{}: {what}\n", phrases.join(", "));
    }
    phrases.extend(conditions(row));
    let halved = row.seconds.is_some() && setup.window == 1 && !setup.op.fetches();
    wrapped(&phrases.join(", ")) + &what + if halved { "; perftest prints half\n" } else { "\n" }
}

/// All else that a comparison with another tool depends on.
fn conditions(Row { setup, circumstances, .. }: &Row) -> impl Iterator<Item = String> {
    let rate = |rate| match rate {
        Rate::MbitPerS(rate) => format!("at most {}", figures::rate(rate)),
        Rate::MessagesPerS(rate) => format!("at most {rate} messages/s"),
    };
    let memory = match setup.memory {
        Memory::Pinned | Memory::Fresh => "pinned memory",
        Memory::HugePages => "huge pages",
        Memory::OnDemand => "on-demand paging",
        Memory::ImplicitOnDemand => "implicit on-demand paging",
        Memory::OnDevice => "device memory",
        Memory::Unprotected => "unprotected memory",
    };
    let either = |test: bool, yes: &str, no: &str| Some(if test { yes } else { no }.to_owned());
    let phrases = [
        (!setup.checked).then(|| "unchecked".into()),
        Some(
            format!("{} QP{}", setup.qps, if setup.qps == 1 { "" } else { "s" })
                + if setup.bidirectional { " each way" } else { "" },
        ),
        either(
            setup.events,
            "sleeping on events",
            if setup.watch { "watching memory" } else { "polling" },
        ),
        setup.cm.then(|| "rdma_cm".into()),
        either(setup.new_send, "ibv_wr_*", "ibv_post_send"),
        Some(memory.into()),
        Some(circumstances.cpu.map_or("any core".into(), |cpu| format!("core {cpu}"))),
        (setup.service_level > 0).then(|| format!("service level {}", setup.service_level)),
        circumstances.traffic_class.map(|class| format!("traffic class {class}")),
        setup.qp_timeout.map(|timeout| format!("QP timeout {timeout}")),
        setup.retries.map(|retries| format!("{retries} retries")),
        setup.rate.map(rate),
        setup.warmup.map(|count| format!("{count} to warm up")),
        Some("* is inline".into()),
    ];
    phrases.into_iter().flatten()
}

fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for phrase in text.split_inclusive(", ").flat_map(|phrase| phrase.split_inclusive(" to ")) {
        match lines.last_mut().filter(|line| line.len() + phrase.len() <= TERMINAL_WIDTH) {
            Some(line) => *line += phrase,
            None => lines.push(phrase.into()),
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect()
}

pub fn of_intervals(setup: &Setup) -> String {
    let what = match (setup.window, setup.transport.caps().reliable || setup.reliable) {
        (1, _) => "whole round trips, in microseconds",
        (_, true) => "from the client's side",
        (_, false) => "what the client has sent, lost or not",
    };
    format!("size {}, by the end of each interval: {what}\n", setup.size)
}
