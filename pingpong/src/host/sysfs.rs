//! What `/sys` and `/dev` say of the RDMA devices. Tests make up a root.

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
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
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

    /// Why libibverbs lists no device at all, or not the one that is `wanted`. Soft-RoCE could run
    /// on the interface that is `spare`.
    pub fn why_none(&self, wanted: Option<&str>, spare: Option<String>) -> Vec<Finding> {
        let files = names(&self.0.join("dev/infiniband")).unwrap_or_default();
        let has_files = files.iter().any(|file| file.starts_with("uverbs"));
        let drivers = text(self.0.join("proc/devices")).unwrap_or_default();
        vec![match self.devices() {
            Some(mut devices) if !devices.is_empty() => {
                if let Some(wanted) = wanted.filter(|name| devices.iter().any(|one| one == name)) {
                    devices = vec![wanted.into()];
                }
                return self.why_unlisted(devices);
            }
            Some(_) if !has_files => Finding::NoDevice { interface: spare },
            None if !has_files && !drivers.contains("infiniband_verbs") => Finding::NoKernelSupport,
            _ => Finding::DevicesHidden,
        }]
    }

    /// Why libibverbs does not list these devices, which the kernel has.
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

    /// libibverbs tries a second path after the device's file, and reports the errno of that one.
    pub fn why_unopened(&self, device: &str) -> Option<Finding> {
        let class = self.0.join(VERBS_CLASS);
        let is_its =
            |node: &String| text(class.join(node).join("ibdev")).as_deref() == Some(device);
        let file = format!("dev/infiniband/{}", names(&class)?.into_iter().find(is_its)?);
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

    /// Removed on drop.
    pub struct Tree(pub Sysfs);

    impl Tree {
        pub fn new() -> Self {
            let name = format!("pingpong-sysfs-{:x}", fastrand::u64(..));
            Self(Sysfs(std::env::temp_dir().join(name)))
        }

        /// Each line is a path, and for a file `=` and its text.
        pub fn add(&self, folder: &str, lines: &str) {
            for line in lines.lines().map(str::trim) {
                let (path, text) = line.split_once('=').unzip();
                let path = self.0.0.join(folder).join(path.unwrap_or(line));
                fs::create_dir_all(if text.is_some() { path.parent().unwrap() } else { &path })
                    .unwrap();
                text.inspect(|text| fs::write(&path, format!("{text}\n")).unwrap());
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
