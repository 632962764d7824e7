//! `ibv_pingpong sim`: becomes another program, with the software device preloaded.

use super::arguments::{parse, usage_error, value};
use super::output::{complain, print};
use super::{sim_fault, units};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::os;
use crate::settings::mtu_code;
use getopts::{Options, ParsingStyle};
use pingpong_adapters::{MAX_DEVICES, MAX_FAULTS, MAX_HOSTS, PROFILES, Profile};
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

/// Checks a value, and gives it in the form that the device reads.
type Reader = fn(&str) -> Option<String>;

const CHANCE: (&str, Reader) =
    ("a probability from 0 to 1", |text| units::fraction(text).map(|chance| chance.to_string()));

fn one_of(text: &str, choices: &[&str]) -> Option<String> {
    Some(text.to_lowercase()).filter(|text| choices.contains(&text.as_str()))
}

fn whole_in(text: &str, range: RangeInclusive<u8>) -> Option<String> {
    units::integer(text).filter(|number| range.contains(number)).map(|number| number.to_string())
}

fn fabric_name(text: &str) -> Option<String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (plain && (1..=64).contains(&text.len())).then(|| text.into())
}

/// Name, value, help, what the value must be, and its reader. Each becomes `PINGPONG_SIM_NAME`.
#[rustfmt::skip]
const OPTIONS: [(&str, &str, &str, (&str, Reader)); 13] = [
    ("adapter", "NAME", "imitate this adapter; list prints them", ("an adapter of `--adapter list`", |text| Profile::named(&text.to_lowercase()).map(|profile| profile.name.into()))),
    ("fabric", "NAME", "reach only programs that give the same name", ("1 to 64 letters, digits, - and _", fabric_name)),
    ("devices", "N", "have sim0 and more, each on a rail of its own (default 1)", ("from 1 to 16", |text| whole_in(text, 1..=MAX_DEVICES))),
    ("host", "N", "be this host of the fabric (default 0)", ("from 0 to 253", |text| whole_in(text, 0..=MAX_HOSTS - 1))),
    ("link", "TYPE", "ib, with a LID (default, if the adapter has it), or roce", ("ib or roce", |text| one_of(text, &["ib", "roce"]))),
    ("mtu", "BYTES", "the port's active MTU (default 4096)", ("256, 512, 1024, 2048 or 4096", |text| units::bytes(text).filter(|&mtu| mtu_code(mtu).is_some()).map(|mtu| mtu.to_string()))),
    ("port-state", "STATE", "active (default), down, init or armed", ("active, down, init or armed", |text| one_of(text, &["active", "down", "init", "armed"]))),
    ("loss", "P", "lose this share of UC and UD messages", CHANCE),
    ("duplicate", "P", "deliver this share of UC and UD messages twice", CHANCE),
    ("reorder", "P", "let the next UC or UD message overtake this share", CHANCE),
    ("corrupt", "P", "flip a bit in this share of all messages", CHANCE),
    ("seed", "N", "for the choice of faults (default 1)", ("a whole number", |text| units::integer::<u64>(text).map(|seed| seed.to_string()))),
    ("report", "FILE", "append the number of injected faults as each device closes", ("a path", |text| path::absolute(text).ok()?.into_os_string().into_string().ok())),
];
const LATE: &str = "late-send-completions";
const SOURCES: &str = "\
These are imitations, read from source and never compared with hardware. P/ is providers/ of
rdma-core 65, and K/ is drivers/infiniband/ of Linux 6.12. A feature that is not listed is absent,
and a limit that is not listed is sim0's own.
";

pub fn main(arguments: &[OsString], library: &[u8]) -> Result<ExitCode> {
    let mut options = Options::new();
    options.parsing_style(ParsingStyle::StopAtFirstFree);
    for (name, value, help, _) in OPTIONS {
        options.optmulti("", name, help, value);
    }
    let kinds = "of that port's cable: loss=3%, corrupt=P, delay=20us, rate=10G, path-mtu=1024, \
        rail=2, down or up; with @2s, from then on; may repeat";
    options.optmulti("", "fault", kinds, "DEVICE:KIND");
    options.optflagmulti("", LATE, "complete a send only after the receive of its reply");
    let brief = "Usage: ibv_pingpong sim [OPTIONS] -- COMMAND...\n\n\
        Runs a libibverbs program, and its children, with the software device sim0 in place of any other.";
    // The command's own arguments need not be text, so they are only counted here.
    let as_text: Vec<OsString> =
        arguments.iter().map(|argument| argument.to_string_lossy().into_owned().into()).collect();
    let Some(matches) = parse("sim", options, brief, &as_text, usize::MAX)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let last = |name| matches.opt_strs(name).pop().map(|text| text.to_lowercase());
    if last("adapter").as_deref() == Some("list") {
        print(Vec::from_iter(PROFILES.iter().map(describe)).join("\n") + "\n" + SOURCES);
        return Ok(ExitCode::SUCCESS);
    }
    let [program, rest @ ..] = &arguments[arguments.len() - matches.free.len()..] else {
        return Err(usage_error("sim", "sim needs a command to run"));
    };

    let mut command = Command::new(program);
    let variable = |name: &str| format!("PINGPONG_SIM_{}", name.to_uppercase().replace('-', "_"));
    for (name, _, _, (expected, read)) in OPTIONS {
        command.envs(value(&matches, name, expected, read)?.map(|text| (variable(name), text)));
    }
    if let Some((profile, link)) =
        last("adapter").and_then(|name| Profile::named(&name)).zip(last("link"))
    {
        let lacking =
            || Error::rule(format!("{} has no --link {link}; see `--adapter list`", profile.name));
        profile.behaviour().link(link == "roce").ok_or_else(lacking)?;
    }
    let devices = last("devices").or_else(|| env::var(variable("devices")).ok());
    let faults = faults(
        &matches.opt_strs("fault"),
        devices.and_then(|text| units::integer(&text)).unwrap_or(1),
    )?;
    command.envs(matches.opt_present("fault").then(|| (variable("fault"), faults)));
    command.envs(matches.opt_present(LATE).then(|| (variable(LATE), "true")));
    exec(command.args(rest), library)
}

fn faults(given: &[String], devices: u8) -> Result<String> {
    Error::first_of([(given.len() > MAX_FAULTS, "there may be up to 64 of --fault")])?;
    let now = os::monotonic_nanos();
    let read = |text: &String| Ok(sim_fault::read(text, devices, now)?.to_string());
    Ok(given.iter().map(read).collect::<Result<Vec<_>>>()?.join(" "))
}

fn describe(profile: &Profile) -> String {
    let facts =
        profile.facts().map(|(fact, source)| format!("    {:<74} {source}\n", fact.to_string()));
    format!("{}: {}\n{}", profile.name, profile.product, String::from_iter(facts))
}

/// Replaces this process, so that signals and the exit status need no passing on.
pub fn exec(command: &mut Command, library: &[u8]) -> Result<ExitCode> {
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.push(if preload.is_empty() { "" } else { ":" });
    preload.push(unpack(library)?);
    let errno = command.env("LD_PRELOAD", preload).exec().raw_os_error().unwrap_or(libc::EINVAL);
    let action = format!("run {}", command.get_program().to_string_lossy());
    complain(Kind::Invalid.because(Finding::System { action, errno }));
    // As a shell would.
    Ok(ExitCode::from(if errno == libc::ENOENT { 127 } else { 126 }))
}

/// Puts the library in a file that outlasts this process, because any descendant may load it.
fn unpack(library: &[u8]) -> Result<PathBuf> {
    let chosen =
        ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let mut errno = libc::EACCES;
    for place in chosen.chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from)) {
        // The loader splits its list at spaces and colons, and expands dollars.
        let loadable = place.is_absolute() && !place.to_string_lossy().contains([' ', ':', '$']);
        if loadable && os::allows_execution(&place) {
            match unpack_in(&place.join(format!("pingpong-{}", os::user_id())), library) {
                Ok(path) => return Ok(path),
                Err(error) => errno = error.raw_os_error().unwrap_or(libc::EACCES),
            }
        }
    }
    let action =
        "unpack the software device; set TMPDIR to a folder that is writable and not noexec".into();
    Err(Kind::Device.because(Finding::System { action, errno }))
}

fn unpack_in(folder: &Path, library: &[u8]) -> io::Result<PathBuf> {
    let _ = DirBuilder::new().mode(0o700).create(folder);
    let metadata = fs::symlink_metadata(folder)?;
    if !metadata.is_dir() || metadata.uid() != os::user_id() || metadata.mode() & 0o077 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(library);
    let path = folder.join(format!("libsim0-{:016x}.so", hasher.finish()));
    if !fs::read(&path).is_ok_and(|present| present == library) {
        let partial = path.with_extension(std::process::id().to_string());
        fs::write(&partial, library)
            .and_then(|()| fs::rename(&partial, &path))
            .inspect_err(|_| drop(fs::remove_file(&partial)))?;
    }
    Ok(path)
}
