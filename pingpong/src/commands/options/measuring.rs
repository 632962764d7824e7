//! The options of `ibv_pingpong rc|uc|ud|srq|xrc|srd`.

use super::devices::EXCLUDE;
use super::parse::usage_error;
use super::perftest;
use super::table::{CommandTable, Operands, OptionGroup, OptionRow, TakenBy, option};
use crate::commands::flags::measuring_flags;
use crate::diagnosis::Result;
use crate::settings::Transport;
use getopts::Matches;
use std::ffi::OsString;

/// An option with a short name is one of the originals' flags, on the transports that have it.
#[rustfmt::skip]
pub(super) const MEASURING: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong {command} [OPTIONS]         be the server
       ibv_pingpong {command} [OPTIONS] HOST    measure the link to the server on HOST

HOST/DEVICE picks the server's device. The server follows the client's options.",
    operands: Operands::Host,
    groups: &[
        OptionGroup { heading: "Common", options: &[
            option("d, ib-dev", "DEV",
                "RDMA device or interface, or a list to choose from (default: the one that leads \
                 to the peer)")
                .manual("A list may have ranges and wildcards, as in mlx5_[0,3-6] or mlx5_ib*. \
                         A single interface, such as eth2.100, also settles the port and the VLAN. \
                         What -d, -i and -g leave open is chosen in this order: the ports that \
                         the called address leads to, two ports on the same rail with compute \
                         ports first, the first ports that are up."),
            option("s, size", "SIZE",
                "bytes per message: 64, 4k, a list such as 8,64,4k, or a range such as 8..1M \
                 (default 4096, or 1024 on ud)")
                .manual("The limit is 1G. k, M and G are powers of 1024. A range doubles from \
                         its first size to its last, and a list may hold ranges. Each size has \
                         a row, in rising order."),
            option("n, iters", "N",
                "round trips or messages at each size: 5000, 10k, 2M (default 1000)")
                .manual("k, M and G are powers of 1000."),
            option("duration", "TIME",
                "run each size this long instead of -n times: 10 (seconds), 500ms, 2m")
                .for_client(),
            option("op", "send|write|read|fetch-add|compare-swap", "the operation (default send)")
                .for_client()
                .manual("ud has only send, and uc only send and write. The last two are atomic \
                         and 8 bytes long, and -c verifies each value that they return."),
            option("window", "N",
                "keep N messages outstanding, and report bandwidth (up to 4096)")
                .for_client()
                .manual("The bandwidth and the message rate are those of one direction."),
            option("c, chk", "", "verify every byte that arrives")
                .manual("The time that this takes is part of the figures."),
            option("json", "", "print one JSON object for each size")
                .manual("A failure is one more object, with the field error."),
        ]},
        OptionGroup { heading: "Traffic", options: &[
            option("q, num-qp", "N", "use N QPs, up to 255 (default 1, or 16 on srq)")
                .manual("On srq they share one receive queue and one window. On the other \
                         transports each QP runs by itself, with its own window and an equal \
                         share of -n and -r, and the slowest and the fastest are shown. Without \
                         -q, several QPs share the window on a bond, or above 400G."),
            option("bidirectional", "",
                "send both ways at once, -n each way, with a --window of 64 by default")
                .for_client()
                .manual("Each direction has its own QPs, up to 127. The rate is that of both \
                         directions together."),
            option("threads", "N",
                "share the QPs among N threads on each side, with a --window of 64 by default")
                .for_client()
                .manual("Without -q, each thread has one QP. A side that polls needs a core for \
                         each thread, and takes those near its adapter. The limit is 64."),
            option("watch", "",
                "see each write arrive in memory, as perftest does, and not as a completion")
                .for_client()
                .manual("It needs --op write on rc or xrc, and no window. Each side watches the \
                         last byte of its buffer. Without it, a write carries immediate data \
                         and arrives as a completion. iWARP has no immediate data, and always \
                         watches."),
            option("reliable", "",
                "on uc and ud, retransmit until every message has arrived once and in order")
                .for_client()
                .manual("Messages are split into packets, which the receiver acknowledges."),
            option("rate", "RATE",
                "with --window, send no faster: 10G in bits a second, or 100kpps in messages")
                .for_client()
                .manual("It is the sum over all QPs of one direction. The program keeps to it, \
                         not the adapter."),
            option("warmup", "N",
                "exchanges before the measured ones (default a tenth of -n, up to 100)")
                .for_client()
                .manual("With --duration the default is 10. Against a plain server it is 0, and \
                         a warm-up comes out of -n."),
        ]},
        OptionGroup { heading: "Figures and health checks", options: &[
            option("interval", "TIME",
                "also print a row for each period of this length: 1 (seconds), 100ms")
                .for_client()
                .manual("The shortest is 10ms. The rows show when an outage happened."),
            option("histogram", "", "draw the distribution of round trips")
                .for_client(),
            option("t, ts", "", "report the device's clock cycles between receives")
                .manual("It is for rc and xrc."),
            option("max-p99", "TIME",
                "fail if the 99th percentile is longer: 20 (microseconds), 1.5ms")
                .for_client(),
            option("max-loss", "P", "fail only if a larger share is lost: 0.01 or 1% (default 0)")
                .for_client()
                .manual("The time of an outage counts as lost."),
            option("max-gap", "TIME", "fail if nothing arrives for longer: 50 (milliseconds), 2s")
                .for_client(),
            option("min-bw", "RATE",
                "fail if the largest size is slower, in bits a second: 370G, 900M")
                .for_client()
                .manual("Each direction must reach it by itself, in a latency run too."),
        ]},
        OptionGroup { heading: "The path", options: &[
            option("i, ib-port", "PORT", "port of the device (default: any, or 1 with -d)"),
            EXCLUDE,
            option("g, gid-idx", "INDEX",
                "local GID (default: the best on RoCE, none on InfiniBand)"),
            option("m, mtu", "256|512|1024|2048|4096",
                "path MTU (default: the smaller of the two ports')")
                .manual("ud and iWARP have none."),
            option("l, sl", "SL", "service level (default 0)"),
            option("cm", "", "connect through rdma_cm, as iWARP does by itself")
                .for_client()
                .manual("It is for rc and srq. Both ports need an IP address, and both hosts \
                         librdmacm. rdma_cm chooses the path, so of this group only -i, -g, -m \
                         and --tclass apply, and -g must be of the RoCE version that rdma_cm \
                         takes."),
            option("tclass", "N", "traffic class: DSCP times 4, plus ECN (default 0)"),
            option("flow-label", "N",
                "flow label, from which RoCE v2 takes its UDP source port (default 0)"),
            option("paths", "", "try 64 flows in place of a measurement, and show which paths are bad")
                .for_client()
                .manual("It is for RoCE, and finds dead, narrow and lossy paths."),
            option("hop-limit", "N", "hop limit on InfiniBand (default 64)")
                .manual("On RoCE the kernel uses the route's hop limit instead, except for \
                         datagrams on some adapters."),
            option("pkey-index", "N", "index in the port's partition table (default 0)"),
        ]},
        OptionGroup { heading: "Queues", options: &[
            option("e, events", "", "sleep until each completion instead of polling"),
            option("r, rx-depth", "N", "receives kept posted (default 500)"),
            option("N, new_send", "", "post through the ibv_wr_* API")
                .manual("It is for rc and xrc."),
            option("inline", "BYTES",
                "send messages up to this size inline, and no others (default: up to 236)")
                .for_client()
                .manual("The run is refused if either device cannot. By default, where the \
                         device allows it, sends of up to 236 bytes go inline, writes of up to \
                         220, datagrams of up to 188, and whatever fits the space that the \
                         device gives unasked."),
            option("qp-timeout", "N",
                "retransmit after 4.096 us times 2 to this power; 0 never does (default 14)")
                .for_client()
                .manual("The limit is 31. The default is 67 ms."),
            option("retry", "N", "retransmit this many times before failing, 0 to 7 (default 7)")
                .for_client(),
        ]},
        OptionGroup { heading: "Memory and cores", options: &[
            option("cpu", "N|auto", "run on that core, or on one near the adapter")
                .manual("The buffers then come from that core's NUMA node, unless numactl says \
                         otherwise. Without it, a run keeps to the adapter's node."),
            option("gpu", "auto|N|ADDRESS", "keep this side's buffers in a GPU's memory")
                .manual("auto takes the GPU nearest to the adapter, N is the driver's number, and \
                         ADDRESS is a PCI address. A list such as mlx5_0=0,mlx5_1=2 gives each \
                         adapter its own. Each side has its own choice, and the server follows \
                         none of the client's."),
            option("hugepages", "", "keep the buffers of both sides in huge pages")
                .for_client()
                .manual("The pages have the default size, and must have been set aside. Each \
                         buffer takes whole pages."),
            option("no-relaxed-ordering", "", "keep PCIe's strict ordering on both sides")
                .for_client()
                .manual("By default the buffers have relaxed ordering, as perftest's do, except \
                         with -j, -U, watched writes or a plain server."),
            option("o, odp", "", "register the buffers for on-demand paging")
                .manual("It is for rc, srq and xrc."),
            option("O, iodp", "", "as -o, with one region for the whole address space")
                .manual("It is for rc and xrc."),
            option("P, prefetch", "", "fault the buffers in beforehand; needs -o or -O"),
            option("j, dm", "", "keep the buffers in the device's own memory")
                .manual("It is for rc and xrc."),
            option("U, allow-cc-unprotected", "",
                "use memory that a confidential guest shares with the device")
                .manual("It is for rc and xrc."),
        ]},
        OptionGroup { heading: "Meeting the peer", options: &[
            option("p, port", "PORT", "TCP port on which the two sides meet (default 18515)"),
            option("bind", "ADDRESS", "local IP address for TCP"),
            option("timeout", "SECONDS",
                "give up after this long without progress; 0 never does (default 10)")
                .manual("It overrides PINGPONG_TIMEOUT. A server's limit does not grow with the \
                         client's sizes, so allow for the largest message."),
            option("forever", "", "serve one client after another")
                .for_server(),
        ]},
    ],
};

/// Returns `None` after showing the help that was asked for.
pub fn parse_measuring(transport: Transport, arguments: &[OsString]) -> Result<Option<Matches>> {
    let has = |row: &OptionRow| {
        row.short.is_none() || measuring_flags(transport).any(|flag| flag.long == row.long)
    };
    let parsed = MEASURING.parse_only(transport.name(), arguments, has);
    let Some(matches) = parsed.map_err(|error| perftest::hints(arguments).unwrap_or(error))? else {
        return Ok(None);
    };
    let host = matches.free.first();
    if host.is_some_and(|host| perftest::is_a_value(host)) {
        if let Some(hints) = perftest::hints(arguments) {
            return Err(hints);
        }
    }
    for row in MEASURING.rows().filter(|row| has(row) && matches.opt_present(row.long)) {
        let whose = match (row.taken_by, host) {
            (TakenBy::Server, Some(_)) => "the server, which has no HOST",
            (TakenBy::Client, None) => "the client, which names a HOST",
            _ => continue,
        };
        return Err(usage_error(transport.name(), format!("--{} is for {whose}", row.long)));
    }
    Ok(Some(matches))
}
