//! The machine that this host imitates, if any.

use pingpong_adapters::Machine;
use std::sync::LazyLock;

pub fn imitated() -> Option<&'static Machine> {
    static MACHINE: LazyLock<Option<&Machine>> =
        LazyLock::new(|| Machine::named(&std::env::var("PINGPONG_SIM_MACHINE").ok()?));
    *MACHINE
}
