//! What to tell someone who types one of perftest's options.

use crate::diagnosis::{Error, Finding, Kind};
use std::ffi::OsString;
use std::net::ToSocketAddrs;

/// Each row has perftest's spellings of one option, and what to do instead.
/// `#` stands for a number, and `TYPE` for a transport.
#[rustfmt::skip]
const HINTS: &[(&[&str], &str)] = &[
    (&["-a", "--all"], "use -s 2..8M"),
    (&["-A", "--atomic_type"], "use --op fetch-add or --op compare-swap"),
    (&["-b", "--report-both"], "use --bidirectional"),
    (&["-c TYPE", "--connection"], "here the transport is the command, as in `ibv_pingpong xrc`, and -c verifies the data"),
    (&["-D"], "use --duration"),
    (&["-f", "--margin"], "use --warmup"),
    (&["-F", "--CPU-freq"], "leave it out, as no figure here depends on the CPU's frequency"),
    (&["-H", "--report-histogram"], "use --histogram"),
    (&["-I", "--inline_size"], "use --inline"),
    (&["-L", "--hop_limit"], "use --hop-limit"),
    (&["-o #", "--outs"], "use --window"),
    (&["-Q", "--cq-mod", "--post_list"], "leave it out, as a --window is posted in lists with one completion each"),
    (&["-R", "--rdma_cm"], "use --cm"),
    (&["-S"], "use -l"),
    (&["-t #", "--tx-depth"], "use --window"),
    (&["-T", "--tos"], "use --tclass"),
    (&["-u"], "use --qp-timeout"),
    (&["-w", "--limit_bw"], "use --min-bw"),
    (&["-W", "--report-counters"], "leave it out, as the error counters are always watched"),
    (&["-x", "--gid-index"], "use -g, or leave it out to have the GID chosen"),
    (&["--disable_pcie_relaxed"], "use --no-relaxed-ordering"),
    (&["--flow_label"], "use --flow-label"),
    (&["--out_json"], "use --json"),
    (&["--perform_warm_up"], "leave it out, or give --warmup"),
    (&["--pkey_index"], "use --pkey-index"),
    (&["--qp"], "use -q"),
    (&["--rate_limit"], "use --rate"),
    (&["--report_gbits"], "leave it out, as rates here are always in bits a second"),
    (&["--retry_count"], "use --retry"),
    (&["--run_infinitely"], "use --duration with --interval"),
    (&["--source_ip", "--bind_source_ip"], "use --bind"),
    (&["--use_cuda", "--use_cuda_bus_id", "--use_rocm"], "use --gpu"),
    (&["--use_cuda_dmabuf", "--use_rocm_dmabuf"], "leave it out, as --gpu tries dma-buf first"),
    (&["--use_hugepages"], "use --hugepages"),
    (&["--use-srq"], "use `ibv_pingpong srq`"),
    (&["--use_old_post_send"], "leave it out, as that is the default here"),
    (&["-z", "--comm_rdma_cm", "--mmap", "--dualport", "--reversed", "--mr_per_qp", "--cpu_util", "--mcg"], "there is nothing like it here"),
];

/// Returns a hint for each of these refused arguments that perftest would have taken.
pub fn hints(arguments: &[OsString]) -> Option<Error> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let hints = words.iter().enumerate().filter_map(|(index, word)| {
        let next = words.get(index + 1).map_or("", |next| next);
        HINTS.iter().find_map(|(spellings, ours)| {
            let spelling = spellings.iter().find_map(|spelling| as_typed(spelling, word, next))?;
            Some(Finding::PerftestSpelling { spelling, ours: (*ours).into() })
        })
    });
    Some(Error::new(Kind::Invalid).because_all(hints)).filter(|it| !it.diagnoses().is_empty())
}

/// Our -t, -o and -c take no value, so on a server perftest's would pass for a HOST.
pub fn is_a_value(operand: &str) -> bool {
    operand.parse::<u16>().is_ok_and(|number| number > 0)
        || is_transport(operand) && (operand, 0).to_socket_addrs().is_err()
}

fn is_transport(word: &str) -> bool {
    ["RC", "UC", "UD", "XRC", "DC", "SRD"].contains(&word)
}

/// Returns the option as it was typed, if `word` and perhaps the next one spell it.
fn as_typed(spelling: &str, word: &str, next: &str) -> Option<String> {
    let (option, placeholder) = spelling.split_once(' ').unwrap_or((spelling, ""));
    let attached = word.strip_prefix(option)?;
    let value = if attached.is_empty() { next } else { attached };
    match placeholder {
        "" if option.starts_with("--") && !attached.is_empty() && !attached.starts_with('=') => {
            None
        }
        "" => Some(option.into()),
        "#" => value.parse::<u32>().ok().map(|_| format!("{option} {value}")),
        _ => is_transport(value).then(|| format!("{option} {value}")),
    }
}
