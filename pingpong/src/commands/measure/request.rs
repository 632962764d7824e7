//! From the options to what is to be measured.

use crate::commands::arguments::value;
use crate::commands::flags::measuring_flags;
use crate::commands::units::{self, integer};
use crate::diagnosis::{Error, LimitSetting, Result};
use crate::measure::{Limits, Plan, Request, Via};
use crate::os;
use crate::run::{Length, Rate};
use crate::settings::{Config, Cpu, FarEnd, Op, ReceiveMode, Settings, Transport, Tuning};
use crate::stall_limit::StallLimit;
use getopts::Matches;

const BOTH_WAYS_WINDOW: u32 = 64;
const COUNT: &str = "a count up to 4G, such as 5000, 10k or 2M";

/// Also returns a plan that has only its operation, its sizes and its QPs.
pub fn read_config(transport: Transport, matches: &Matches) -> Result<(Config, Plan)> {
    let mut config = Config::new(transport);
    let op = |text: &str| Op::ALL.into_iter().find(|op| op.name() == text);
    let op = value(matches, "op", "send, write, read, fetch-add or compare-swap", op)?
        .unwrap_or_default();
    let size = if op.is_atomic() { Op::ATOMIC_BYTES } else { config.settings.size };
    let ranges =
        value(matches, "size", "a size such as 64, 4k, 8,64,4k or 8..1M", units::byte_ranges)?;
    let mut sizes = Plan::new(op, size, 1).over(&ranges.unwrap_or(vec![(size, size)]));
    config.settings.size = sizes.largest;
    for flag in measuring_flags(transport).filter(|flag| matches.opt_present(flag.long)) {
        match (flag.short, flag.value) {
            (_, None) => flag.switch_on(&mut config),
            ('s', _) => {}
            ('q', _) if transport.receive_mode() == ReceiveMode::PerQp => {
                sizes.parallel =
                    value(matches, flag.long, "1 to 255", integer)?.filter(|&qps| qps != 1)
            }
            ('n', _) => {
                config.settings.iterations =
                    value(matches, flag.long, COUNT, units::count)?.unwrap_or(0)
            }
            ('d', _) => config.device = matches.opt_strs(flag.long).pop(),
            _ => {
                // Unlike the originals, this takes a number only if it is kept as written.
                let set = |text: &str| {
                    let (mut changed, number) =
                        (config.clone(), integer(text).or(text.parse().ok())?);
                    (flag.set(&mut changed, number)? == number).then_some(changed)
                };
                config = value(matches, flag.long, "a number that this option allows", set)?
                    .unwrap_or(config);
            }
        }
    }
    let Settings { traffic_class, flow_label, hop_limit, pkey_index, .. } = &mut config.settings;
    *traffic_class = value(matches, "tclass", "0 to 255", integer)?.unwrap_or(*traffic_class);
    let unheeded =
        *traffic_class == 0 && matches.opt_present("tclass") && matches.opt_present("cm");
    let rule = "rdma_cm is not told of a --tclass 0, and would use the port's default; leave out one of them";
    Error::first_of([(unheeded, rule)])?;
    *flow_label = value(matches, "flow-label", "0 to 1048575", integer)?.unwrap_or(*flow_label);
    *hop_limit = value(matches, "hop-limit", "0 to 255", integer)?.unwrap_or(*hop_limit);
    *pkey_index = value(matches, "pkey-index", "0 to 65535", integer)?.unwrap_or(*pkey_index);
    let Tuning { inline, qp_timeout, retries, hugepages } = &mut config.settings.tuning;
    *inline = value(matches, "inline", "0 to 4096", units::bytes)?;
    *qp_timeout = value(matches, "qp-timeout", "0 to 31", integer)?.unwrap_or(*qp_timeout);
    *retries = value(matches, "retry", "0 to 7", integer)?.unwrap_or(*retries);
    *hugepages = matches.opt_present("hugepages");
    read_connection(matches, &mut config)?;
    Ok((config, sizes))
}

/// What `serve` has too: --cpu, --bind and --timeout.
pub fn read_connection(matches: &Matches, config: &mut Config) -> Result<()> {
    let cpu = |text: &str| {
        let (allowed, half) = (os::allowed_cpus(), matches.free.len());
        match text {
            "auto" => Some(Cpu::NearAdapter { allowed, half }),
            _ => integer(text).filter(|number| allowed.contains(number)).map(Cpu::Number),
        }
    };
    config.cpu = value(matches, "cpu", "auto, or a core that this process may use", cpu)?;
    config.bind = value(matches, "bind", "an IP address", |text| text.parse().ok())?;
    config.stall_limit = match matches.opt_strs("timeout").pop() {
        Some(text) => StallLimit::parse(LimitSetting::Flag, &text)?,
        None => StallLimit::from_environment()?,
    };
    Ok(())
}

/// `HOST`, `HOST/DEVICE` or `HOST/DEVICE:PORT`.
pub fn read_server(text: &str) -> Result<(&str, Option<FarEnd>)> {
    let Some((host, end)) = text.split_once('/') else { return Ok((text, None)) };
    let (device, port) = end.split_once(':').map_or((end, None), |(it, port)| (it, Some(port)));
    match port.map(str::parse).transpose() {
        Ok(port) if !host.is_empty() && !device.is_empty() => {
            Ok((host, Some((device.into(), port))))
        }
        _ => Err(Error::bad_value("the server", text, "HOST, HOST/DEVICE or HOST/DEVICE:PORT")),
    }
}

pub fn read_request(config: Config, sizes: Plan, matches: &Matches) -> Result<Request> {
    let (settings, given) = (config.settings, |name: &str| matches.opt_present(name));
    let plan = Plan {
        window: value(matches, "window", "a count", integer)?
            .unwrap_or(if given("bidirectional") { BOTH_WAYS_WINDOW } else { 1 }),
        segment: given("reliable").then_some(settings.path_mtu().unwrap_or(4096)),
        watch: given("watch"),
        via: if given("cm") { Via::Cm } else { Via::Verbs },
        ..sizes
    };
    let [seconds, milliseconds, microseconds] =
        [1.0, 1e-3, 1e-6].map(|unit| move |text: &str| units::time(text, unit));
    let duration = value(matches, "duration", "a time such as 10, 500ms or 2m", seconds)?;
    let rate = |text: &str| match text.strip_suffix("pps") {
        Some(messages) => Some(Rate::MessagesPerS(units::count(messages)?.into())),
        None => units::megabits(text).map(Rate::MbitPerS),
    };
    let mut request = Request {
        config,
        plan,
        length: duration.map_or(Length::Count(settings.iterations.into()), Length::Time),
        warmup: value(matches, "warmup", COUNT, units::count)?.map(u64::from),
        rate: value(matches, "rate", "a rate such as 10G, in bits a second, or 100kpps", rate)?,
        interval: value(matches, "interval", "a time such as 1 or 100ms", seconds)?,
        limits: Limits {
            max_gap: value(matches, "max-gap", "a time such as 50ms or 2s", milliseconds)?,
            min_mbit_per_s: value(
                matches,
                "min-bw",
                "a rate in bits a second, such as 370G or 900M",
                units::megabits,
            )?,
            max_p99: value(matches, "max-p99", "a time such as 20us or 1.5ms", microseconds)?,
            max_loss: value(matches, "max-loss", "0 to 1, or a percentage", units::fraction)?,
        },
    };
    request.plan.reverse = given("bidirectional").then(|| request.course());
    Error::first_of([
        (settings.iterations == 0, "-n must be at least 1"),
        (
            duration.is_some() && given("iters"),
            "--duration and -n both say how long to run; give one",
        ),
        (
            request.plan.window > 1 && (given("histogram") || given("max-p99")),
            "--window measures no round trips, so it excludes --histogram and --max-p99",
        ),
        (
            given("max-loss") && (settings.service().resends() || given("reliable")),
            "--max-loss is for uc and ud without --reliable; nothing else loses messages",
        ),
    ])?;
    request.validate().map(|()| request)
}
