//! The drop-in rule and the measuring modes, on each adapter that sim0 imitates.

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod compliance;
mod inlining;
mod measuring;
mod profiles;
mod selftest;
mod srd;

use support::*;

/// What `sim` needs to imitate a port, and the GID that the originals need on it.
#[derive(Clone, Copy)]
struct Port(&'static str, i32);

impl Port {
    fn run(self, line: Line) -> Line {
        line.on_sim(&format!("--adapter {}", self.0))
    }

    fn with_gid(self, line: Line) -> Line {
        self.run(line.args(&format!("-g {}", self.1)))
    }
}

macro_rules! ports {
    ($($name:ident: $options:literal, $gid:literal;)*) => {$(
        mod $name {
            const PORT: super::Port = super::Port($options, $gid);

            #[test]
            fn every_edge_size() {
                super::compliance::every_edge_size(PORT);
            }

            #[test]
            fn every_flag() {
                super::compliance::every_flag(PORT);
            }

            #[test]
            fn every_mode() {
                super::measuring::every_mode(PORT);
            }
        }
    )*};
}

ports! {
    mlx5: "mlx5", -1;
    mlx5_roce: "mlx5 --link roce", 3;
    mlx5_vf: "mlx5-vf", 0;
    mlx4: "mlx4", -1;
    efa: "efa", 0;
    irdma: "irdma", 1;
    bnxt_re: "bnxt_re", 3;
    bnxt_re_p7: "bnxt_re-p7", 3;
    hns: "hns", 2;
    qedr: "qedr", 3;
    mana: "mana", 1;
    ionic: "ionic", 1;
    hfi1: "hfi1", -1;
}
