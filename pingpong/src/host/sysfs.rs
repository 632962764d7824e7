//! What `/sys` and `/dev` say about the RDMA devices. Tests use a temporary folder as the root.

use crate::diagnosis::Finding;
use std::fs;
use std::path::{Path, PathBuf};

const VERBS_CLASS: &str = "sys/class/infiniband_verbs";

pub struct Sysfs(pub PathBuf);

impl Default for Sysfs {
    fn default() -> Self {
        Self("/".into())
    }
}

pub(super) fn text(path: PathBuf) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

pub(super) fn names(folder: &Path) -> Option<Vec<String>> {
    let entries = folder.read_dir().ok()?.flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    Some(names)
}

impl Sysfs {
    pub fn devices(&self) -> Option<Vec<String>> {
        names(&self.0.join("sys/class/infiniband"))
    }

    pub(super) fn device(&self, name: &str) -> PathBuf {
        self.0.join("sys/class/infiniband").join(name)
    }

    /// Explains why libibverbs lists no device at all, or not the `wanted` one. `spare` is an
    /// interface on which Soft-RoCE could run.
    pub fn why_none(&self, wanted: Option<&str>, spare: Option<String>) -> Vec<Finding> {
        let files = names(&self.0.join("dev/infiniband")).unwrap_or_default();
        let has_files = files.iter().any(|file| file.starts_with("uverbs"));
        let drivers = text(self.0.join("proc/devices")).unwrap_or_default();
        let cause = match self.devices() {
            Some(devices) if !devices.is_empty() => {
                let is_known = |name: &&str| devices.iter().any(|device| device == name);
                return match wanted.filter(is_known) {
                    Some(wanted) => self.why_unlisted(vec![wanted.into()]),
                    None => self.why_unlisted(devices),
                };
            }
            Some(_) if !has_files => Finding::NoDevice { interface: spare },
            None if !has_files && !drivers.contains("infiniband_verbs") => Finding::NoKernelSupport,
            _ => Finding::DevicesHidden,
        };
        vec![cause]
    }

    /// Explains why libibverbs does not list these devices, although the kernel has them.
    pub fn why_unlisted(&self, devices: Vec<String>) -> Vec<Finding> {
        if !self.0.join(VERBS_CLASS).exists() {
            return vec![Finding::NoUverbs { devices }];
        } else if !self.0.join("dev/infiniband").exists() {
            return vec![Finding::NoDeviceFiles { devices }];
        }
        let why = |device: String| {
            self.why_unopened(&device).unwrap_or(Finding::NoProvider { devices: vec![device] })
        };
        devices.into_iter().map(why).collect()
    }

    /// Explains why a device's file cannot be opened. The errno from libibverbs is no help, because
    /// libibverbs tries a second path after that file and reports the second failure.
    pub fn why_unopened(&self, device: &str) -> Option<Finding> {
        let class = self.0.join(VERBS_CLASS);
        let is_of_device =
            |node: &String| text(class.join(node).join("ibdev")).as_deref() == Some(device);
        let file = format!("dev/infiniband/{}", names(&class)?.into_iter().find(is_of_device)?);
        let opened = fs::File::options().read(true).write(true).open(self.0.join(&file));
        match opened.err()?.raw_os_error()? {
            libc::EACCES => Some(Finding::DeviceDenied),
            libc::EPERM => Some(Finding::DeviceWithheld),
            libc::ENOENT | libc::ENXIO => {
                Some(Finding::NoDeviceFile { device: device.into(), file: format!("/{file}") })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::causes::made_up::code;

    /// A temporary sysfs tree, which is removed on drop.
    pub struct Tree(pub Sysfs);

    impl Tree {
        pub fn new() -> Self {
            let name = format!("pingpong-sysfs-{:x}", fastrand::u64(..));
            Self(Sysfs(std::env::temp_dir().join(name)))
        }

        /// Creates a folder for each line `PATH`, and a file for each line `PATH=TEXT`.
        pub fn add(&self, folder: &str, lines: &str) {
            for line in lines.lines().map(str::trim) {
                let folder = self.0.0.join(folder);
                match line.split_once('=') {
                    Some((file, text)) => {
                        let path = folder.join(file);
                        fs::create_dir_all(path.parent().unwrap()).unwrap();
                        fs::write(path, format!("{text}\n")).unwrap();
                    }
                    None => fs::create_dir_all(folder.join(line)).unwrap(),
                }
            }
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            let _ = fs::remove_dir_all(&self.0.0);
        }
    }

    #[test]
    fn each_missing_layer_is_named() {
        let tree = Tree::new();
        for (added, expected) in [
            ("sys/class", "no_kernel_support"),
            ("sys/class/infiniband", "no_device"),
            ("sys/class/infiniband/mlx5_0", "no_uverbs"),
            ("sys/class/infiniband_verbs/uverbs3/ibdev=mlx5_0", "no_device_files"),
            ("dev/infiniband/uverbs0=", "no_device_file"),
            ("dev/infiniband/uverbs3=", "no_provider"),
        ] {
            tree.add("", added);
            assert_eq!(code(&tree.0.why_none(None, None)), expected);
        }
        for hidden in ["sys/class/infiniband/mlx5_0", "sys"] {
            fs::remove_dir_all(tree.0.0.join(hidden)).unwrap();
            assert_eq!(code(&tree.0.why_none(None, None)), "devices_hidden");
        }
        fs::remove_dir_all(tree.0.0.join("dev")).unwrap();
        tree.add("", "proc/devices=231 infiniband_verbs");
        assert_eq!(code(&tree.0.why_none(None, None)), "devices_hidden");
    }
}
