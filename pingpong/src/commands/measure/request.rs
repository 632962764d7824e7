//! From the options to what is to be measured.

use crate::commands::flags::{Flag, FlagValues, measuring_flags};
use crate::commands::options::{last, read_gpu, read_last_devices, read_path, value};
use crate::commands::units::{self, integer};
use crate::diagnosis::{Error, LimitSetting, Result};
use crate::measure::{Limits, Request, ServerPort, TestSpec, sizes_of};
use crate::os;
use crate::run::{Rate, RunLength};
use crate::settings::{Cpu, LocalOptions, Op, Protocol, Settings, Transport};
use crate::stall_limit::StallLimit;
use getopts::Matches;
use std::time::Duration;

/// The window of options that make sense only for a stream.
const IMPLIED_WINDOW: u32 = 64;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const NOT_WITH_PATHS: &str = "min-bw max-p99 max-gap flow-label cm op size iters num-qp chk window duration \
    bidirectional threads reliable rate interval histogram gpu";
const COUNT: &str = "a count up to 4G, such as 5000, 10k or 2M";

/// Reads what a server takes too. The spec has only its settings, operation, sizes and lanes.
pub fn read_shared(transport: Transport, matches: &Matches) -> Result<(LocalOptions, TestSpec)> {
    let mut values = FlagValues::new(transport);
    let ops = "send, write, read, fetch-add or compare-swap";
    let op: Op = value(matches, "op", ops, |text| text.parse().ok())?.unwrap_or_default();
    let some_sizes = "a size such as 64, 4k, 8,64,4k or 8..1M";
    let sizes = match value(matches, "size", some_sizes, units::byte_ranges)? {
        Some(ranges) => sizes_of(&ranges)?,
        None if op.is_atomic() => vec![Op::ATOMIC_BYTES],
        None => vec![values.settings.size],
    };
    values.settings.size = sizes.last().copied().unwrap_or(0);
    let mut lanes = 1;
    for flag in measuring_flags(transport).filter(|flag| matches.opt_present(flag.long)) {
        match (flag.short, flag.value) {
            (_, None) => values.switch_on(flag),
            ('s' | 'd', _) => {}
            ('q', _) if !transport.caps().many_qps => {
                lanes = value(matches, flag.long, "1 to 255", integer)?.unwrap_or(lanes);
            }
            ('n', _) => {
                let count = value(matches, flag.long, COUNT, units::count)?;
                values.settings.iterations = count.unwrap_or(0);
            }
            _ => values = read_number(flag, values, matches)?,
        }
    }
    read_path(matches, &mut values.settings)?;
    read_tuning(matches, &mut values.settings)?;
    values.memory.hugepages = matches.opt_present("hugepages");
    values.local.choose(read_last_devices(matches)?);
    read_connection(matches, &mut values.local)?;
    values.memory.gpu = values.local.gpu.is_some();
    let (local, settings) = values.finish()?;
    Ok((local, TestSpec { op, sizes, lanes, ..TestSpec::pingpong(settings) }))
}

/// Unlike the originals, this takes a number only if it is kept as it was written.
fn read_number(flag: &Flag, values: FlagValues, matches: &Matches) -> Result<FlagValues> {
    let with_number = |text: &str| {
        let number = integer(text).or(text.parse().ok())?;
        let mut changed = values.clone();
        (changed.set(flag, number)? == number).then_some(changed)
    };
    let changed = value(matches, flag.long, "a number that this option allows", with_number)?;
    Ok(changed.unwrap_or(values))
}

fn read_tuning(matches: &Matches, settings: &mut Settings) -> Result<()> {
    let tuning = &mut settings.tuning;
    tuning.inline = value(matches, "inline", "0 to 4096", units::bytes)?;
    tuning.qp_timeout =
        value(matches, "qp-timeout", "0 to 31", integer)?.unwrap_or(tuning.qp_timeout);
    tuning.retries = value(matches, "retry", "0 to 7", integer)?.unwrap_or(tuning.retries);
    Ok(())
}

/// Reads `--cpu`, `--gpu`, `--bind` and `--timeout`, which `serve` has too.
pub fn read_connection(matches: &Matches, local: &mut LocalOptions) -> Result<()> {
    let cpu = |text: &str| {
        let allowed = os::allowed_cpus();
        if text == "auto" {
            // A client has an operand, and a server has none.
            return Some(Cpu::NearAdapter { allowed, half: matches.free.len() });
        }
        integer(text).filter(|number| allowed.contains(number)).map(Cpu::Number)
    };
    local.cpu = value(matches, "cpu", "auto, or a core that this process may use", cpu)?;
    local.gpu = read_gpu(matches)?;
    local.bind = value(matches, "bind", "an IP address", |text| text.parse().ok())?;
    local.stall_limit = match last(matches, "timeout") {
        Some(text) => StallLimit::parse(LimitSetting::Flag, &text)?,
        None => StallLimit::from_environment()?,
    };
    Ok(())
}

/// Reads the client's options into `spec`, and refuses what no device could measure.
pub fn read_request(server: &str, mut spec: TestSpec, matches: &Matches) -> Result<Request> {
    let (host, server_port) = read_server(server)?;
    let given = |name: &str| matches.opt_present(name);
    let seconds = |text: &str| units::time(text, 1.0);
    let rate = |text: &str| match text.strip_suffix("pps") {
        Some(messages) => Some(Rate::MessagesPerS(units::count(messages)?.into())),
        None => units::megabits(text).map(Rate::MbitPerS),
    };
    spec.bidirectional = given("bidirectional");
    spec.threads = value(matches, "threads", "a count", integer)?.unwrap_or(1);
    if !given("num-qp") {
        spec.lanes = spec.threads;
    }
    let usual_window = if spec.bidirectional || spec.threads > 1 { IMPLIED_WINDOW } else { 1 };
    spec.window = value(matches, "window", "a count", integer)?.unwrap_or(usual_window);
    if given("reliable") {
        // This is only an upper bound until the two ports are known.
        spec.segment = Some(spec.settings.path_mtu().unwrap_or(4096));
    }
    spec.watch = given("watch");
    spec.cm = given("cm");
    spec.strict_ordering = given("no-relaxed-ordering");
    if let Some(time) = value(matches, "duration", "a time such as 10, 500ms or 2m", seconds)? {
        spec.length = RunLength::Time(time);
    }
    spec.warmup = value(matches, "warmup", COUNT, units::count)?.map(u64::from);
    spec.rate = value(matches, "rate", "a rate such as 10G, in bits a second, or 100kpps", rate)?;
    let interval = value(matches, "interval", "a time such as 1 or 100ms", seconds)?;
    let limits = read_limits(matches)?;
    let tries_paths = given("paths");
    if let (true, Some(name)) = (tries_paths, NOT_WITH_PATHS.split(' ').find(|name| given(name))) {
        return Err(Error::rule(format!(
            "--paths sends packets of its own, and times none, so it excludes --{name}"
        )));
    }

    Error::first_of([
        (spec.settings.iterations == 0, "-n must be at least 1"),
        (
            given("duration") && given("iters"),
            "--duration and -n both say how long to run; give one",
        ),
        (
            spec.window > 1 && (given("histogram") || given("max-p99")),
            "--window, --bidirectional and --threads measure no round trips, so they exclude \
             --histogram and --max-p99",
        ),
        (
            given("max-loss")
                && !given("paths")
                && (spec.settings.caps().reliable || given("reliable")),
            "--max-loss is for uc and ud without --reliable; nothing else loses messages",
        ),
        (interval.is_some_and(|time| time < SHORTEST_INTERVAL), "--interval must be at least 10ms"),
    ])?;
    spec.validate(Protocol::InfiniBand)?;
    let chooses_qps = !given("num-qp");
    Ok(Request { host: host.into(), server_port, spec, chooses_qps, interval, limits, tries_paths })
}

/// Reads `HOST`, `HOST/DEVICE` or `HOST/DEVICE:PORT`.
fn read_server(text: &str) -> Result<(&str, Option<ServerPort>)> {
    let Some((host, end)) = text.split_once('/') else { return Ok((text, None)) };
    let (name, number) = match end.split_once(':') {
        Some((name, number)) => (name, number.parse().map(Some)),
        None => (end, Ok(None)),
    };
    match number {
        Ok(number) if !host.is_empty() && !name.is_empty() => {
            Ok((host, Some(ServerPort { name: name.into(), number })))
        }
        _ => Err(Error::bad_value("the server", text, "HOST, HOST/DEVICE or HOST/DEVICE:PORT")),
    }
}

fn read_limits(matches: &Matches) -> Result<Limits> {
    let milliseconds = |text: &str| units::time(text, 1e-3);
    let microseconds = |text: &str| units::time(text, 1e-6);
    let a_rate = "a rate in bits a second, such as 370G or 900M";
    Ok(Limits {
        max_gap: value(matches, "max-gap", "a time such as 50ms or 2s", milliseconds)?,
        min_mbit_per_s: value(matches, "min-bw", a_rate, units::megabits)?,
        max_p99: value(matches, "max-p99", "a time such as 20us or 1.5ms", microseconds)?,
        max_loss: value(matches, "max-loss", "0 to 1, or a percentage", units::fraction)?,
    })
}
