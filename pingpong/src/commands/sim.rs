//! `ibv_pingpong sim`: becomes another program, with the software device preloaded.

use super::options::{SIM, last, usage_error, value};
use super::output::{complain, print};
use super::sim_fault::{self, Devices};
use super::{sim_lists, units};
use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::os;
use crate::settings::mtu_code;
use getopts::Matches;
use pingpong_adapters::{MAX_DEVICES, MAX_FAULTS, MAX_HOSTS, Machine, Profile};
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};
use tempfile::NamedTempFile;

/// Checks an option's value, and returns it in the form that the device reads.
type Reader = fn(&str) -> Option<String>;

const A_SHARE: &str = "a probability from 0 to 1";

/// Each row has an option, what its value must be, and its reader. The option `NAME` becomes the
/// variable `PINGPONG_SIM_NAME`.
const VALUES: [(&str, &str, Reader); 15] = [
    ("machine", "a machine of `--machine list`", machine_name),
    ("speed", "a share from 0.001% to 100%", speed),
    ("adapter", "an adapter of `--adapter list`", adapter_name),
    ("fabric", "1 to 64 letters, digits, - and _", fabric_name),
    ("devices", "from 1 to 16", |text| whole_in(text, 1..=MAX_DEVICES)),
    ("host", "from 0 to 253", |text| whole_in(text, 0..=MAX_HOSTS - 1)),
    ("link", "ib or roce", |text| one_of(text, &["ib", "roce"])),
    ("mtu", "256, 512, 1024, 2048 or 4096", mtu),
    ("port-state", "active, down, init or armed", port_state),
    ("loss", A_SHARE, share),
    ("duplicate", A_SHARE, share),
    ("reorder", A_SHARE, share),
    ("corrupt", A_SHARE, share),
    ("seed", "a whole number", |text| Some(units::integer::<u64>(text)?.to_string())),
    ("report", "a path", |text| path::absolute(text).ok()?.into_os_string().into_string().ok()),
];

fn adapter_name(text: &str) -> Option<String> {
    Some(Profile::named(&text.to_lowercase())?.name.into())
}

fn machine_name(text: &str) -> Option<String> {
    Some(Machine::named(&text.to_lowercase())?.name.into())
}

fn speed(text: &str) -> Option<String> {
    units::fraction(text).filter(|&share| share >= 0.99e-5).map(|share| share.to_string())
}

fn mtu(text: &str) -> Option<String> {
    units::bytes(text).filter(|&mtu| mtu_code(mtu).is_some()).map(|mtu| mtu.to_string())
}

fn port_state(text: &str) -> Option<String> {
    one_of(text, &["active", "down", "init", "armed"])
}

fn share(text: &str) -> Option<String> {
    Some(units::fraction(text)?.to_string())
}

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

const LATE: &str = "late-send-completions";

pub fn main(arguments: &[OsString], library: &[u8]) -> Result<ExitCode> {
    // The command's own arguments need not be text, so they are only counted here.
    let as_text: Vec<OsString> =
        arguments.iter().map(|argument| argument.to_string_lossy().into_owned().into()).collect();
    let Some(matches) = SIM.parse("sim", &as_text)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let lists =
        |option| last(&matches, option).is_some_and(|name| name.eq_ignore_ascii_case("list"));
    if lists("adapter") || lists("machine") {
        print(if lists("adapter") { sim_lists::adapters() } else { sim_lists::machines() });
        return Ok(ExitCode::SUCCESS);
    }
    let [program, rest @ ..] = &arguments[arguments.len() - matches.free.len()..] else {
        return Err(usage_error("sim", "sim needs a command to run"));
    };

    let mut command = Command::new(program);
    for (name, expected, read) in VALUES {
        if let Some(text) = value(&matches, name, expected, read)? {
            command.env(variable(name), text);
        }
    }
    check_link(&matches)?;
    let inherited = |name| last(&matches, name).or_else(|| env::var(variable(name)).ok());
    let machine = inherited("machine").and_then(|name| Machine::named(&name.to_lowercase()));
    let given = |name| matches.opt_present(name);
    Error::first_of([
        (
            machine.is_some() && ["adapter", "devices", "link"].into_iter().any(given),
            "--machine sets the devices, so it takes no --adapter, --devices or --link",
        ),
        (machine.is_none() && given("speed"), "--speed needs --machine"),
    ])?;
    if given("fault") {
        let count = inherited("devices").and_then(|text| units::integer(&text)).unwrap_or(1);
        let devices = machine.map_or(Devices::Plain(count), Devices::Of);
        command.env(variable("fault"), faults(&matches.opt_strs("fault"), devices)?);
    }
    if machine.is_some_and(Machine::is_container) {
        // This is how a container's manager tells its programs.
        command.env("container", "sim");
    }
    if matches.opt_present(LATE) {
        command.env(variable(LATE), "true");
    }
    exec(command.args(rest), library)
}

fn variable(option: &str) -> String {
    format!("PINGPONG_SIM_{}", option.to_uppercase().replace('-', "_"))
}

fn check_link(matches: &Matches) -> Result<()> {
    let given = |name| last(matches, name).map(|text| text.to_lowercase());
    let profile = given("adapter").and_then(|name| Profile::named(&name));
    let (Some(profile), Some(link)) = (profile, given("link")) else { return Ok(()) };
    if profile.behaviour().link(link == "roce").is_none() {
        let rule = format!("{} has no --link {link}; see `--adapter list`", profile.name);
        return Err(Error::rule(rule));
    }
    Ok(())
}

fn faults(given: &[String], devices: Devices) -> Result<String> {
    Error::first_of([(given.len() > MAX_FAULTS, "there may be up to 64 of --fault")])?;
    let now = os::monotonic_nanos();
    let read = |text: &String| Ok(sim_fault::read(text, devices, now)?.to_string());
    Ok(given.iter().map(read).collect::<Result<Vec<_>>>()?.join(" "))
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
        // Another process may be loading it, so it appears whole or not at all.
        let mut partial = NamedTempFile::new_in(folder)?;
        partial.write_all(library)?;
        partial.persist(&path)?;
    }
    Ok(path)
}
