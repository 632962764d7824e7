//! `ibv_pingpong rc|uc|ud|srq`

use super::arguments::{parse, usage_error, value};
use super::flags::flags_of;
use super::output::{self, complain, print};
use super::table::Table;
use super::units::{self, integer};
use crate::diagnosis::{Error, LimitSetting, Result};
use crate::host;
use crate::measure::{Choices, Limits, Plan, Request, follow, measure};
use crate::os::INTERRUPTED;
use crate::run::Length;
use crate::settings::{Config, FarEnd, Op, Settings, Transport};
use crate::stall_limit::StallLimit;
use getopts::{Matches, Options};
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Client,
    Server,
    Both,
}

/// Name, value, who takes it, and help.
#[rustfmt::skip]
const OPTIONS: [(&str, &str, Side, &str); 18] = [
    ("op", "OP", Side::Client, "send, write or read (default send)"),
    ("window", "N", Side::Client, "keep N messages in flight, and report bandwidth (up to 4096)"),
    ("reliable", "", Side::Client, "on uc and ud, resend until every message has arrived in order"),
    ("duration", "TIME", Side::Client, "run each size this long instead of -n times: 10, 500ms, 2m"),
    ("warmup", "N", Side::Client, "exchanges before the measured ones (default a tenth of -n, up to 100)"),
    ("histogram", "", Side::Client, "draw the distribution of round trips"),
    ("max-p99", "TIME", Side::Client, "fail if p99 is longer: 20 (microseconds), 1.5ms"),
    ("max-loss", "P", Side::Client, "fail only if more is lost: 0.01 or 1% (default 0)"),
    ("max-gap", "TIME", Side::Client, "fail if nothing is heard for longer: 50 (milliseconds), 2s"),
    ("min-bw", "RATE", Side::Client, "fail if the largest size is slower, in bits a second: 370G, 900M"),
    ("tclass", "N", Side::Both, "traffic class: DSCP times 4, plus ECN (default 0)"),
    ("flow-label", "N", Side::Both, "flow label, from which RoCE v2 takes its UDP source port (default 0)"),
    ("hop-limit", "N", Side::Both, "hop limit on InfiniBand; on RoCE the route usually sets it (default 64)"),
    ("pkey-index", "N", Side::Both, "index in the port's partition table (default 0)"),
    ("bind", "ADDRESS", Side::Both, "local IP address for TCP"),
    ("timeout", "SECONDS", Side::Both, "give up after this long without progress; 0 never does (default 10)"),
    ("json", "", Side::Both, "print one JSON object for each size"),
    ("forever", "", Side::Server, "serve one client after another"),
];

pub fn main(transport: Transport, arguments: &[OsString]) -> Result<ExitCode> {
    let brief = format!(
        "Usage: ibv_pingpong {transport} [OPTIONS]         be the server\n       \
         ibv_pingpong {transport} [OPTIONS] HOST    measure the link to the server on HOST\n\n\
         HOST/DEVICE picks the server's device. The server follows the client's options.\n\
         --size also takes 4k, 1M and ranges such as 8..1M."
    );
    let Some(matches) = parse(options(transport), &brief, arguments, 1)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let host = matches.free.first();
    let (other, whose) = match host {
        Some(_) => (Side::Server, "the server, which has no HOST"),
        None => (Side::Client, "the client, which names a HOST"),
    };
    for (name, _, side, _) in OPTIONS {
        if side == other && matches.opt_present(name) {
            return Err(usage_error(format!("--{name} is for {whose}")));
        }
    }
    let (config, sizes) = read_config(transport, &matches)?;
    let json = matches.opt_present("json");
    match host {
        Some(host) => {
            let (host, far_end) = read_server(host)?;
            let mut request = read_request(Config { far_end, ..config }, sizes, &matches)?;
            let adapters = host::open_choices(&mut request.config)?;
            let table = &mut Table::new(json, matches.opt_present("histogram"));
            let measurement = measure(&adapters, host, &request, &INTERRUPTED, table);
            table.conclude(measurement)?;
        }
        None if sizes.0 != sizes.1 => {
            return Err(Error::rule("a range of sizes is for the client"));
        }
        None => serve(config, matches.opt_present("forever"), json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn options(transport: Transport) -> Options {
    let mut options = Options::new();
    let classic = flags_of(transport).map(|flag| {
        (
            flag.short.to_string(),
            flag.long,
            flag.value.map(str::to_uppercase),
            flag.measuring_help(transport),
        )
    });
    let own = OPTIONS.iter().map(|&(long, value, _, help)| {
        (String::new(), long, (!value.is_empty()).then(|| value.into()), help.into())
    });
    for (short, long, value, help) in classic.chain(own) {
        match value {
            Some(value) => options.optmulti(&short, long, &help, &value.replace("GID ", "")),
            None => options.optflagmulti(&short, long, &help),
        };
    }
    options
}

fn read_config(transport: Transport, matches: &Matches) -> Result<(Config, (u32, u32))> {
    let mut config = Config::new(transport);
    let size = config.settings.size;
    let sizes = value(matches, "size", "a size such as 64, 4k or 8..1M", units::byte_range)?
        .unwrap_or((size, size));
    for flag in flags_of(transport).filter(|flag| matches.opt_present(flag.long)) {
        match (flag.short, flag.value) {
            (_, None) => flag.switch_on(&mut config),
            ('s', _) => config.settings.size = sizes.1,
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
    *flow_label = value(matches, "flow-label", "0 to 1048575", integer)?.unwrap_or(*flow_label);
    *hop_limit = value(matches, "hop-limit", "0 to 255", integer)?.unwrap_or(*hop_limit);
    *pkey_index = value(matches, "pkey-index", "0 to 65535", integer)?.unwrap_or(*pkey_index);
    read_connection(matches, &mut config)?;
    Ok((config, sizes))
}

/// --bind and --timeout.
pub fn read_connection(matches: &Matches, config: &mut Config) -> Result<()> {
    config.bind = value(matches, "bind", "an IP address", |text| text.parse().ok())?;
    config.stall_limit = match matches.opt_strs("timeout").pop() {
        Some(text) => StallLimit::parse(LimitSetting::Flag, &text)?,
        None => StallLimit::from_environment()?,
    };
    Ok(())
}

/// `HOST`, `HOST/DEVICE` or `HOST/DEVICE:PORT`.
fn read_server(text: &str) -> Result<(&str, Option<FarEnd>)> {
    let Some((host, end)) = text.split_once('/') else { return Ok((text, None)) };
    let (device, port) = end.split_once(':').map_or((end, None), |(it, port)| (it, Some(port)));
    match port.map(str::parse).transpose() {
        Ok(port) if !host.is_empty() && !device.is_empty() => {
            Ok((host, Some((device.into(), port))))
        }
        _ => Err(Error::bad_value("the server", text, "HOST, HOST/DEVICE or HOST/DEVICE:PORT")),
    }
}

fn read_request(config: Config, sizes: (u32, u32), matches: &Matches) -> Result<Request> {
    let (settings, given) = (config.settings, |name: &str| matches.opt_present(name));
    let op = |text: &str| [Op::Send, Op::Write, Op::Read].into_iter().find(|op| op.name() == text);
    let plan = Plan {
        op: value(matches, "op", "send, write or read", op)?.unwrap_or_default(),
        smallest: sizes.0,
        largest: sizes.1,
        window: value(matches, "window", "a count", integer)?.unwrap_or(1),
        segment: given("reliable").then_some(settings.path_mtu().unwrap_or(4096)),
    };
    let [seconds, milliseconds, microseconds] =
        [1.0, 1e-3, 1e-6].map(|unit| move |text: &str| units::time(text, unit));
    let duration = value(matches, "duration", "a time such as 10, 500ms or 2m", seconds)?;
    let request = Request {
        config,
        plan,
        length: duration.map_or(Length::Count(settings.iterations.into()), Length::Time),
        warmup: value(matches, "warmup", "a count", integer::<u32>)?.map(u64::from),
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
    Error::first_of([
        (settings.iterations == 0, "-n must be at least 1"),
        (
            duration.is_some() && given("iters"),
            "--duration and -n both say how long to run; give one",
        ),
        (
            plan.window > 1 && (given("histogram") || given("max-p99")),
            "--window measures no round trips, so it excludes --histogram and --max-p99",
        ),
        (given("histogram") && given("json"), "--histogram draws text, so it excludes --json"),
        (
            given("max-loss") && (settings.service().resends() || given("reliable")),
            "--max-loss is for uc and ud without --reliable; nothing else loses messages",
        ),
    ])?;
    request.validate().map(|()| request)
}

fn serve(mut config: Config, forever: bool, json: bool) -> Result<()> {
    let table = || Table::new(json, false);
    config.settings.validate()?;
    let mut adapters = host::open_choices(&mut config)?;
    let mut side = Choices { adapters: &adapters, config: &config }.open()?;
    let mut listener = side.listen(&mut table())?;
    let (transport, port) = (config.settings.transport, listener.port());
    let device = if let [only] = &adapters[..] { only.name() } else { "any device".into() };
    let line = format!("{transport} on {device}: waiting for a client on port {port}\n");
    if json {
        complain(line)
    } else {
        print(line)
    }
    loop {
        let caller = side.await_caller(&mut listener, &mut table())?;
        let choices = Choices { adapters: &adapters, config: &config };
        let serve = || {
            let table = &mut table();
            let measurement = follow(choices, side, caller, &INTERRUPTED, table);
            table.conclude(measurement)
        };
        if !forever {
            drop(listener);
            return serve();
        }
        let verdict = listener.while_busy(transport.dialect(), config.stall_limit.time, serve);
        if let Err(error) = verdict.map_err(|error| error.in_dialect(transport.dialect())) {
            if json {
                output::print_json_error(&error);
            }
            complain(error);
        }
        output::all_written()?;
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Ok(());
        }
        adapters = host::open_choices(&mut config)?;
        side = Choices { adapters: &adapters, config: &config }.open()?;
    }
}
