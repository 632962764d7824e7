//! The devices that `-d` and `--exclude` choose.

use serde::{Deserialize, Serialize};

/// Each item is the name of a device or of an interface, and may have the wildcards `*` and `?`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceChoice {
    /// With none, every device is a choice.
    pub named: Vec<String>,
    /// An item may also be `DEVICE:PORT`.
    pub excluded: Vec<String>,
}

impl DeviceChoice {
    pub fn only(name: &str) -> Self {
        Self { named: vec![name.into()], excluded: Vec::new() }
    }

    pub fn names(&self, name: &str) -> bool {
        self.named.iter().any(|pattern| matches(pattern, name))
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.excluded.iter().any(|pattern| matches(pattern, name))
    }

    pub fn excludes_port(&self, device: &str, number: u8) -> bool {
        self.excludes(device) || self.excludes(&format!("{device}:{number}"))
    }

    /// Returns the one name that was given, unless it is a pattern or something is excluded.
    pub fn single_name(&self) -> Option<&str> {
        match &self.named[..] {
            [name] if !name.contains(['*', '?']) && self.excluded.is_empty() => Some(name),
            _ => None,
        }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}
