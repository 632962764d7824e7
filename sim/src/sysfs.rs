//! The files that the kernel would have for our devices under `/sys` and `/dev`. A file is written
//! when it is asked for, so that it is current.

use crate::fabric::{COUNTERS, Counters, folder};
use crate::port::GidType;
use crate::settings::{self, Settings};
use crate::{Result, cable, errno_of, sys};
use pingpong_adapters::Link;
use rdma_sys::ibv_port_state::IBV_PORT_DOWN;
use std::ffi::{CString, OsStr};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const ROOTS: [&str; 4] = [
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
    "/dev/infiniband",
];

#[inline]
pub fn covers(path: &[u8]) -> bool {
    let within = |root: &&str| matches!(path.strip_prefix(root.as_bytes()), Some([] | [b'/', ..]));
    ROOTS.iter().any(within)
}

enum Entry {
    Text(String),
    Folder,
    /// A character device.
    Node,
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups: Vec<_> =
        bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect();
    groups.join(":")
}

/// Returns the name and text of each of a port's files, in the formats of Linux's
/// drivers/infiniband/core/sysfs.c.
fn port_files(settings: &Settings) -> Result<Vec<(String, String)>> {
    let state = settings.state();
    let pulled =
        cable::changes(&settings.faults).into_iter().filter(|&(at, down)| down && at <= sys::now());
    let link_layer = match settings.link {
        Link::InfiniBand => "InfiniBand",
        Link::Roce | Link::RoceV2Only => "Ethernet",
        Link::Unspecified => "Unknown",
    };
    let plain = [
        (
            "state",
            format!("{state}: {}", ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE"][state as usize]),
        ),
        ("phys_state", if state == IBV_PORT_DOWN { "2: Polling" } else { "5: LinkUp" }.into()),
        ("link_layer", link_layer.into()),
        ("lid", format!("{:#x}", settings.lid())),
        ("lid_mask_count", "0".into()),
        ("sm_lid", format!("{:#x}", settings.manager_lid())),
        ("sm_sl", "0".into()),
        ("cap_mask", "0x00000000".into()),
        ("rate", "2.5 Gb/sec (1X SDR)".into()),
        ("counters/link_downed", pulled.count().to_string()),
        ("pkeys/0", "0xffff".into()),
    ];
    let mut files = Vec::from(plain.map(|(name, text)| (name.into(), text)));
    for index in 0..settings.gid_table_length() {
        let entry = settings.gid(index);
        files.push((
            format!("gids/{index}"),
            hex_groups(&entry.map_or([0; 16], |entry| entry.0.octets())),
        ));
        if let Some((_, kind)) = entry {
            let kind = if kind == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
            files.push((format!("gid_attrs/types/{index}"), kind.into()));
            if settings.link.is_roce() {
                files.push((format!("gid_attrs/ndevs/{index}"), "lo".into()));
            }
        }
    }
    let counters = Counters::of(&settings.fabric, settings.port)?;
    files.extend(COUNTERS.map(|(counter, name)| (name.into(), counters.read(counter).to_string())));
    Ok(files)
}

fn device_entries(settings: &Settings) -> Result<Vec<(String, Entry)>> {
    let name = settings.port.name();
    let guid = hex_groups(&settings.port.guid().to_be_bytes());
    let device = format!("sys/class/infiniband/{name}");
    let verbs = format!("sys/class/infiniband_verbs/{name}");
    let mut files = vec![
        (format!("{device}/node_type"), "1: CA".into()),
        (format!("{device}/node_guid"), guid.clone()),
        (format!("{device}/sys_image_guid"), guid),
        (format!("{device}/node_desc"), format!("host {} {name}", settings.port.host)),
        (format!("{verbs}/ibdev"), name.clone()),
        (format!("{verbs}/abi_version"), "1".into()),
    ];
    for (name, text) in port_files(settings)? {
        files.push((format!("{device}/ports/1/{name}"), text));
    }
    let mut entries: Vec<_> =
        files.into_iter().map(|(name, text)| (name, Entry::Text(text))).collect();
    entries.push((format!("{device}/device/net/lo"), Entry::Folder));
    entries.push((format!("dev/infiniband/{name}"), Entry::Node));
    Ok(entries)
}

fn make(path: &Path, entry: &Entry) -> io::Result<()> {
    let folder = if let Entry::Folder = entry { path } else { path.parent().unwrap_or(path) };
    fs::create_dir_all(folder)?;
    match entry {
        Entry::Node => drop(symlink("/dev/null", path)),
        Entry::Text(text) if !fs::read_to_string(path).is_ok_and(|old| old.trim_end() == text) => {
            // Another process may be reading the file or listing its folder, so the new text is
            // written elsewhere and then renamed.
            let partial = folder::private_folder().map_err(io::Error::from_raw_os_error)?;
            let partial =
                partial.join(format!("partial-{}-{}", std::process::id(), sys::thread_id()));
            fs::write(&partial, format!("{text}\n"))
                .and_then(|()| fs::rename(&partial, path))
                .inspect_err(|_| drop(fs::remove_file(&partial)))?;
        }
        _ => {}
    }
    Ok(())
}

/// Returns the root of the tree. Commands share a tree if they were given the same options.
fn tree(fabric: &str) -> Result<PathBuf> {
    let mut options: Vec<_> =
        env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"PINGPONG_SIM_")).collect();
    options.sort();
    let mut hasher = DefaultHasher::new();
    options.hash(&mut hasher);
    Ok(folder::of_fabric(fabric)?.join(format!("tree-{:x}", hasher.finish())))
}

/// Returns the path in our tree that replaces `path`, for which `covers` must hold. Everything at
/// or under that path is brought up to date first.
pub fn stand_in(path: &[u8]) -> Result<CString> {
    let wanted = Path::new(OsStr::from_bytes(&path[1..]));
    let devices = settings::ports()?.into_iter().map(Settings::of).collect::<Result<Vec<_>>>()?;
    let mut entries = vec![
        ("sys/class/infiniband_verbs/abi_version".into(), Entry::Text("6".into())),
        ("sys/class/misc/rdma_cm/abi_version".into(), Entry::Text("4".into())),
        ("dev/infiniband/rdma_cm".into(), Entry::Node),
    ];
    let tree = tree(&devices[0].fabric)?;
    let has_dot_dot = wanted.iter().any(|part| part == "..");
    // Working out a device's files is slow, so a path that names one device leaves the others
    // alone.
    let is_named = |settings: &Settings| wanted.iter().any(|part| *part == *settings.port.name());
    let names_one = !has_dot_dot && devices.iter().any(is_named);
    for settings in devices.iter().filter(|settings| !names_one || is_named(settings)) {
        entries.extend(device_entries(settings)?);
    }
    for (name, entry) in
        entries.iter().filter(|(name, _)| has_dot_dot || Path::new(name).starts_with(wanted))
    {
        make(&tree.join(name), entry).map_err(errno_of)?;
    }
    CString::new(tree.join(wanted).into_os_string().into_vec()).or(Err(libc::EINVAL))
}
