//! The files that the kernel would have for our devices under `/sys` and `/dev`. A file is written
//! when it is asked for, so that it is current.

use crate::fabric::{folder, read_counters};
use crate::pci::PciFunction;
use crate::port::GidType;
use crate::settings::{self, Settings};
use crate::{Result, cable, errno_of, machine, pci, sys};
use pingpong_adapters::{Link, Presence};
use std::ffi::{CString, OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, io};

const ROOTS: [&str; 4] = [
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
    "/dev/infiniband",
];

/// Only an imitated machine has a bus of its own.
const PCI_BUS: &str = "/sys/bus/pci/devices";

#[inline]
pub fn covers(path: &[u8]) -> bool {
    ROOTS.iter().any(|root| is_within(path, root))
        || is_within(path, PCI_BUS) && machine::imitated().is_some()
}

fn is_within(path: &[u8], root: &str) -> bool {
    matches!(path.strip_prefix(root.as_bytes()), Some([] | [b'/', ..]))
}

enum Entry {
    Text(String),
    Folder,
    /// A character device.
    Node,
    /// A link to a PCI function, which never changes.
    Pci(PciFunction),
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups: Vec<_> =
        bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect();
    groups.join(":")
}

/// Returns the name and text of each of a port's files but its counters, in the formats of Linux's
/// drivers/infiniband/core/sysfs.c.
fn port_files(settings: &Settings) -> Vec<(String, String)> {
    let state = settings.state();
    let (physical_state, physical_name) = settings.physical_state();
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
        ("phys_state", format!("{physical_state}: {physical_name}")),
        ("link_layer", link_layer.into()),
        ("lid", format!("{:#x}", settings.lid())),
        ("lid_mask_count", "0".into()),
        ("sm_lid", format!("{:#x}", settings.manager_lid())),
        ("sm_sl", "0".into()),
        ("cap_mask", "0x00000000".into()),
        ("rate", settings.rate().text.into()),
        ("pkeys/0", "0xffff".into()),
    ];
    let mut files = Vec::from(plain.map(|(name, text)| (name.into(), text)));
    if let Some(bits_per_s) = settings.paced_bits_per_s {
        files.push(("paced_rate".into(), format!("{} Gb/sec", bits_per_s / 1e9)));
    }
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
                files
                    .push((format!("gid_attrs/ndevs/{index}"), settings.port.interface().1.into()));
            }
        }
    }
    files
}

/// Returns the counters that are at or under `wanted`.
fn counter_entries(
    settings: &Settings,
    fabric_folder: &Path,
    wanted: &Path,
) -> Vec<(String, Entry)> {
    let port = format!("sys/class/infiniband/{}/ports/1/", settings.port.name());
    let within_port = match wanted.strip_prefix(&port) {
        Ok(within_port) => within_port,
        Err(_) if Path::new(&port).starts_with(wanted) => Path::new(""),
        Err(_) => return Vec::new(),
    };
    let changes = cable::changes(&settings.faults).into_iter();
    let times_pulled = changes.filter(|&(at, down)| down && at <= sys::now()).count() as u64;
    let counters = read_counters(fabric_folder, settings.port).into_iter();
    counters
        .chain([("counters/link_downed", times_pulled)])
        .filter(|(name, _)| Path::new(name).starts_with(within_port))
        .map(|(name, count)| ([&port, name].concat(), Entry::Text(count.to_string())))
        .collect()
}

/// A port's files are slow to work out, so they are left out unless `wanted` may be one.
fn device_entries(settings: &Settings, wanted: &Path) -> Vec<(String, Entry)> {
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
    if let Some(row) = settings.port.in_machine() {
        files.push((format!("{device}/board_id"), row.card.board_id.into()));
        files.push((format!("{device}/fw_ver"), row.card.firmware.into()));
    }
    let port = format!("{device}/ports/1");
    if wanted.starts_with(&port) || Path::new(&port).starts_with(wanted) {
        for (name, text) in port_files(settings) {
            files.push((format!("{port}/{name}"), text));
        }
    }
    let mut entries: Vec<_> =
        files.into_iter().map(|(name, text)| (name, Entry::Text(text))).collect();
    entries.push(match settings.port.in_machine() {
        Some(row) => (format!("{device}/device"), Entry::Pci(pci::function(settings, row))),
        None => (format!("{device}/device/net/lo"), Entry::Folder),
    });
    if settings::presence(settings.port) != Presence::Withheld {
        entries.push((format!("dev/infiniband/{name}"), Entry::Node));
    }
    entries
}

fn make(tree: &Path, name: &str, entry: &Entry) -> io::Result<()> {
    let path = &tree.join(name);
    let is_current = |text| fs::read_to_string(path).is_ok_and(|old| old.trim_end() == text);
    if matches!(entry, Entry::Text(text) if is_current(text)) {
        return Ok(());
    }
    let folder = if let Entry::Folder = entry { path } else { path.parent().unwrap_or(path) };
    fs::create_dir_all(folder)?;
    match entry {
        Entry::Node => drop(symlink("/dev/null", path)),
        Entry::Pci(function) if !path.exists() => {
            for (name, text) in &function.files {
                make(tree, name, &Entry::Text(text.clone()))?;
            }
            let _ = symlink(tree.join(&function.folder), path);
        }
        Entry::Text(text) => {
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

/// Lists a machine's adapters and GPUs, and the bridges above them. None of that ever changes.
fn make_pci_bus(tree: &Path, all: &[Settings]) -> io::Result<()> {
    let Some(machine) = machine::imitated() else { return Ok(()) };
    let is_made = tree.join("sys/bus/pci/made");
    if is_made.exists() {
        return Ok(());
    }
    let bus = tree.join(&PCI_BUS[1..]);
    fs::create_dir_all(&bus)?;
    for settings in all {
        let Some(row) = settings.port.in_machine() else { continue };
        let adapter = pci::function(settings, row);
        let own = machine.gpus_with_adapters().find(|(_, beside)| beside.name == row.name);
        let gpu = own.map(|(address, _)| pci::gpu(address, row, &adapter.folder));
        for function in gpu.iter().chain([&adapter]) {
            for (name, text) in &function.files {
                make(tree, name, &Entry::Text(text.clone()))?;
            }
            for folder in Path::new(&function.folder).ancestors() {
                if let Some(address) =
                    folder.file_name().filter(|name| name.as_bytes().contains(&b':'))
                {
                    let _ = symlink(tree.join(folder), bus.join(address));
                }
            }
        }
        if let Some(gpu) = gpu {
            let _ = symlink(tree.join(pci::GPU_DRIVER), tree.join(gpu.folder).join("driver"));
        }
    }
    fs::write(is_made, "")
}

/// Returns the root of the tree. Commands share a tree if they were given the same options.
fn tree(fabric_folder: &Path) -> PathBuf {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let is_option = |(name, _): &(OsString, _)| name.as_bytes().starts_with(b"PINGPONG_SIM_");
        let mut options: Vec<_> = env::vars_os().filter(is_option).collect();
        options.sort();
        let mut hasher = DefaultHasher::new();
        options.hash(&mut hasher);
        format!("tree-{:x}", hasher.finish())
    });
    fabric_folder.join(&*NAME)
}

/// Returns the path in our tree that replaces `path`, for which `covers` must hold. Everything at
/// or under that path is brought up to date first.
pub fn stand_in(path: &[u8]) -> Result<CString> {
    let wanted = Path::new(OsStr::from_bytes(&path[1..]));
    // A path with `..` may lead anywhere.
    let scope = if wanted.iter().any(|part| part == "..") { Path::new("") } else { wanted };
    let mut entries = vec![
        ("sys/class/infiniband_verbs/abi_version".into(), Entry::Text("6".into())),
        ("sys/class/misc/rdma_cm/abi_version".into(), Entry::Text("4".into())),
        ("dev/infiniband/rdma_cm".into(), Entry::Node),
    ];
    let mut ports = settings::ports_in_sysfs()?;
    let named = ports.iter().find(|port| scope.iter().any(|part| *part == *port.name()));
    if let (Some(&named), false) = (named, is_within(path, PCI_BUS)) {
        ports = vec![named];
    }
    let mut all: Vec<_> = ports.into_iter().map(Settings::of).collect::<Result<_>>()?;
    let fabric_folder = folder::of_fabric(&all[0].fabric)?;
    let tree = tree(&fabric_folder);
    if is_within(path, PCI_BUS) {
        make_pci_bus(&tree, &std::mem::take(&mut all)).map_err(errno_of)?;
    }
    for settings in &all {
        entries.extend(counter_entries(settings, &fabric_folder, scope));
        // A mesh reads the counters around every test.
        if !scope.iter().any(|part| part == "counters" || part == "hw_counters") {
            entries.extend(device_entries(settings, scope));
        }
    }
    for (name, entry) in &entries {
        let leads_there = matches!(entry, Entry::Pci(_)) && scope.starts_with(name);
        if leads_there || Path::new(name).starts_with(scope) {
            make(&tree, name, entry).map_err(errno_of)?;
        }
    }
    CString::new(tree.join(wanted).into_os_string().into_vec()).or(Err(libc::EINVAL))
}
