//! What `--full` tries.

use crate::commands::doctor::DeviceReport;
use crate::settings::Transport::{self, Rc, Srd, Srq, Uc, Ud, Xrc};

/// These lie on each side of the inline limits that providers have, of a word, of each MTU and of a page.
#[rustfmt::skip]
const SIZES: [u32; 38] = [
    1, 4, 8, 9, 16, 17, 28, 29, 32, 33, 44, 45, 48, 49, 60, 61, 64, 96, 97, 101, 102, 188, 189, 236,
    237, 256, 257, 512, 513, 1001, 1024, 1025, 2048, 2049, 4096, 4097, 65536, 1 << 20,
];
const SWEPT: [(Transport, &str); 6] =
    [(Rc, ""), (Rc, "-N"), (Rc, "-j"), (Uc, ""), (Ud, ""), (Srq, "-q 2")];
const ON_EACH: [&str; 4] = ["-e -n 1 -r 1 -q 1", "-e -n 600 -r 16", "-e -l 1", "-n 9"];
const FLAGS: [(Transport, &str); 11] = [
    (Rc, "-e -m 256"),
    (Uc, "-e -m 512"),
    (Rc, "-e -o"),
    (Rc, "-e -o -P"),
    (Rc, "-e -O"),
    // With -e, the original's -t fails by chance.
    (Rc, "-t -n 9"),
    (Rc, "-e -U"),
    (Rc, "-e -U -N -s 64"),
    (Ud, "-e -s 0"),
    (Srq, "-e -o"),
    (Srq, "-e -q 255 -s 64 -n 600"),
];
const XSRQ: [&str; 4] = ["-s 1", "-e -n 50 -l 1", "-e -s 65536", "-e -o"];
const MEASUREMENTS: [(Transport, &str); 27] = [
    (Rc, ""),
    (Rc, "--window 64"),
    (Rc, "--window 64 -N"),
    (Rc, "--op write"),
    (Rc, "--op write --window 64"),
    (Rc, "--op read"),
    (Rc, "--op read --window 64"),
    (Rc, "--op fetch-add --window 16"),
    (Rc, "--op compare-swap"),
    (Rc, "--window 16 -q 3"),
    (Rc, "--bidirectional --op write"),
    (Srq, ""),
    (Srq, "--window 64"),
    (Uc, "--window 64"),
    (Uc, "--op write"),
    (Uc, "--reliable"),
    (Ud, ""),
    (Ud, "--window 64"),
    (Ud, "--reliable --window 8"),
    (Xrc, ""),
    (Xrc, "--window 64 -q 2"),
    (Xrc, "--op read --window 64"),
    (Srd, ""),
    (Srd, "--window 64 -q 2"),
    (Srd, "--op write"),
    (Srd, "--op write --window 64"),
    (Srd, "--op read --window 64"),
];

pub struct Case {
    pub transport: Transport,
    /// A measurement gives these flags only to its client.
    pub flags: String,
    /// The case runs `ibv_pingpong`, so there is no original to compare with.
    pub measures: bool,
}

impl Case {
    pub fn can_use_a_gpu(&self, device: &DeviceReport) -> bool {
        let watches_memory = device.iwarp && self.flags.ends_with("--op write");
        self.measures && !self.flags.contains("--reliable") && !watches_memory
    }

    /// Whether the doctor has found all that it needs.
    pub fn suits(&self, device: &DeviceReport) -> bool {
        let has = |word| match word {
            "write" => device.rdma_write,
            "read" => device.rdma_read,
            flag => device.flags.get(flag) != Some(&false),
        };
        device.transports.contains(&self.transport) && self.flags.split(' ').all(has)
    }
}

/// What the device lacks is tried at one size only.
pub fn cases(device: &DeviceReport, mtu: u32) -> Vec<Case> {
    let mut all = if device.iwarp { Vec::new() } else { drop_ins(device, mtu) };
    for (transport, mode) in
        MEASUREMENTS.into_iter().filter(|(one, _)| device.transports.contains(one))
    {
        let is_atomic = ["fetch-add", "compare-swap"].iter().any(|op| mode.contains(op));
        let sizes = if is_atomic { "8".into() } else { format!("8..{mtu}") };
        let style = match (device.iwarp, transport, mode) {
            (true, Rc, "--op write") => "-n 9",
            (true, Srq, "--window 64") => "-e -n 200 -q 1",
            _ => "-e -n 200",
        };
        let flags = format!("{style} -c -s {sizes} {mode}").trim_end().into();
        all.push(Case { transport, flags, measures: true });
    }
    if !device.completion_events {
        for case in &mut all {
            case.flags = case.flags.replace("-e ", "");
        }
    }
    all
}

fn drop_ins(device: &DeviceReport, mtu: u32) -> Vec<Case> {
    let drop_in = |transport, flags: &str| drop_in_case(transport, flags, mtu);
    let mut all = Vec::new();
    for (transport, flags) in SWEPT {
        let largest = match (transport, flags) {
            (Ud, _) => mtu,
            // Adapters have little memory, and both ends need some.
            (_, "-j") => 4097,
            _ => u32::MAX,
        };
        let sizes = SIZES.into_iter().take_while(|&size| size <= largest);
        let mut sized =
            sizes.map(|size| drop_in(transport, &format!("-e -s {size} {flags}"))).peekable();
        let count =
            if sized.peek().is_some_and(|case| case.suits(device)) { SIZES.len() } else { 1 };
        all.extend(sized.take(count));
    }
    let on_each = Transport::CLASSIC
        .into_iter()
        .flat_map(|transport| ON_EACH.map(|flags| (transport, flags)));
    let flagged =
        on_each.chain(FLAGS).filter(|(transport, _)| device.transports.contains(transport));
    all.extend(flagged.map(|(transport, flags)| drop_in(transport, flags)));
    if device.transports.contains(&Xrc) {
        for flags in XSRQ {
            let flags = format!("-m {} {flags}", mtu.min(1024));
            all.push(Case { transport: Xrc, flags, measures: false });
        }
    }
    all
}

/// Adds `-c`, a short run, and what a small MTU needs, unless `flags` have their own.
fn drop_in_case(transport: Transport, flags: &str, mtu: u32) -> Case {
    let mut all = String::from("-c");
    let mtu_flag = if transport.caps().connected { "-m" } else { "-s" };
    if mtu < 1024 && !flags.contains(mtu_flag) {
        all += &format!(" {mtu_flag} {mtu}");
    }
    if !flags.contains("-n") {
        all += " -n 20";
    }
    let flags = if transport.caps().many_qps { flags.into() } else { flags.replace(" -q 1", "") };
    Case { transport, flags: format!("{all} {flags}").trim_end().into(), measures: false }
}
