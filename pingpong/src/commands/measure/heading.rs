//! The heading above the columns.

use super::columns::Style;
use crate::commands::{figures, wrap};
use crate::facts::GpuInUse;
use crate::measure::{Row, Setup};
use crate::peer::Record;
use crate::run::Rate;
use crate::settings::Memory;

const TERMINAL_WIDTH: usize = 80;

/// Piped, the heading is one line. On a terminal it also has the run's conditions.
pub fn of_sizes(row: &Row, style: Style) -> String {
    let Row { setup, circumstances, .. } = row;
    let device = circumstances.device.as_deref().unwrap_or_default();
    let mut phrases = vec![
        format!("{} {} on {device}", setup.transport, setup.op.name()),
        format!("{} to {}", address(&row.local), address(&row.remote)),
    ];
    if let Some(mtu) = circumstances.mtu {
        phrases.push(format!("MTU {mtu}"));
    }
    if setup.reliable {
        phrases.push("reliable".into());
    }
    if setup.checked {
        phrases.push("every byte checked".into());
    }
    if row.gpu.is_some() || row.remote_gpu.is_some() {
        let place = |gpu: &Option<GpuInUse>| match gpu {
            Some(gpu) => format!("{gpu} by {}", gpu.registration),
            None => "no GPU".into(),
        };
        phrases.push(format!("{} here", place(&row.gpu)));
        phrases.push(format!("{} on the peer", place(&row.remote_gpu)));
    }
    let figures = kind_of_figures(row);
    if style == Style::Piped {
        if let Some(class @ 1..) = circumstances.traffic_class {
            phrases.push(format!("traffic class {class}"));
        }
        return format!("{}: {figures}\n", phrases.join(", "));
    }
    phrases.extend(conditions(row));
    let lines = wrap::at_commas(&phrases.join(", "), TERMINAL_WIDTH).join("\n");
    let perftest_halves = row.seconds.is_some() && setup.window == 1 && !setup.op.fetches();
    let remark = if perftest_halves { "; perftest prints half" } else { "" };
    format!("{lines}\n{figures}{remark}\n")
}

fn address(record: &Record) -> String {
    if record.has_gid() { record.gid.to_string() } else { format!("LID {}", record.lid) }
}

fn kind_of_figures(Row { setup, seconds, .. }: &Row) -> String {
    if seconds.is_none() {
        return "served; the client has the figures".into();
    }
    if setup.window == 1 {
        return "whole round trips, in microseconds".into();
    }
    let ways = if setup.bidirectional { "both ways together" } else { "one way" };
    let each = if setup.qps > 1 && !setup.transport.caps().many_qps {
        " on each QP"
    } else if setup.bidirectional {
        " each way"
    } else {
        ""
    };
    format!("{ways}, with {} messages in flight{each}", setup.window)
}

/// Returns all else that a comparison with another tool depends on.
fn conditions(Row { setup, circumstances, .. }: &Row) -> Vec<String> {
    let mut phrases = Vec::new();
    let mut add = |phrase: &str| phrases.push(phrase.to_owned());
    if !setup.checked {
        add("unchecked");
    }
    let plural = if setup.qps == 1 { "" } else { "s" };
    let each_way = if setup.bidirectional { " each way" } else { "" };
    add(&format!("{} QP{plural}{each_way}", setup.qps));
    if setup.threads > 1 {
        add(&format!("{} threads", setup.threads));
    }
    add(match (setup.events, setup.watch) {
        (true, _) => "sleeping on events",
        (false, true) => "watching memory",
        (false, false) => "polling",
    });
    if setup.cm {
        add("rdma_cm");
    }
    add(if setup.new_send { "ibv_wr_*" } else { "ibv_post_send" });
    add(memory_name(setup.memory));
    add(&circumstances.cpu.map_or("no fixed core".into(), |cpu| format!("core {cpu}")));
    if setup.service_level > 0 {
        add(&format!("service level {}", setup.service_level));
    }
    phrases.extend(circumstances.traffic_class.map(|class| format!("traffic class {class}")));
    phrases.extend(setup.qp_timeout.map(|timeout| format!("QP timeout {timeout}")));
    phrases.extend(setup.retries.map(|retries| format!("{retries} retries")));
    phrases.extend(setup.rate.map(|rate| match rate {
        Rate::MbitPerS(rate) => format!("at most {}", figures::rate(rate)),
        Rate::MessagesPerS(rate) => format!("at most {rate} messages/s"),
    }));
    phrases.extend(setup.warmup.map(|count| format!("{count} to warm up")));
    phrases.push("* is inline".into());
    phrases
}

fn memory_name(memory: Memory) -> &'static str {
    match memory {
        Memory::Pinned | Memory::Fresh => "pinned memory",
        Memory::HugePages => "huge pages",
        Memory::OnDemand => "on-demand paging",
        Memory::ImplicitOnDemand => "implicit on-demand paging",
        Memory::OnDevice => "device memory",
        Memory::Gpu => "GPU memory",
        Memory::Unprotected => "unprotected memory",
    }
}

pub fn of_intervals(setup: &Setup) -> String {
    let what = match (setup.window, setup.transport.caps().reliable || setup.reliable) {
        (1, _) => "whole round trips, in microseconds",
        (_, true) => "from the client's side",
        (_, false) => "what the client has sent, lost or not",
    };
    format!("size {}, by the end of each interval: {what}\n", setup.size)
}
