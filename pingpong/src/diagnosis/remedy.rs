//! How to lift the limit on locked memory, which depends on what started the process.

use super::word;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    #[default]
    #[error("raise it with `{}`", self.command())]
    Shell,
    #[error("there is a hard limit too, so run `{}` and log in again", self.command())]
    Login,
    #[error("the service has a hard limit, so set LimitMEMLOCK=infinity with `{}`", self.command())]
    Service { unit: String },
    #[error("Slurm passes on its hard limit, so set LimitMEMLOCK=infinity with `{}`, and \
        PropagateResourceLimitsExcept=MEMLOCK in slurm.conf", self.command())]
    Slurm,
    #[error("the container has a hard limit, so start it with `{}`, or add the capability IPC_LOCK",
        self.command())]
    Container,
}

impl Remedy {
    pub fn command(&self) -> String {
        match self {
            Self::Shell => "ulimit -l unlimited".into(),
            Self::Login => {
                "printf '%s - memlock unlimited\\n' '*' root | sudo tee /etc/security/limits.d/rdma.conf".into()
            }
            Self::Service { unit } => format!("sudo systemctl edit {}", word(unit)),
            Self::Slurm => "sudo systemctl edit slurmd".into(),
            Self::Container => "--ulimit memlock=-1".into(),
        }
    }
}
