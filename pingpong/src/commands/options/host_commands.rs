//! The options of `serve`, `doctor` and `selftest`.

use super::devices::EXCLUDE;
use super::table::{CommandTable, Operands, OptionGroup, option};

#[rustfmt::skip]
pub const SERVE: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong serve [OPTIONS]

Serves `ibv_pingpong rc|uc|ud|srq|xrc|srd HOST[/DEVICE]` on every device, until it is ended.",
    operands: Operands::None,
    groups: &[
        OptionGroup { heading: "Options", options: &[
            option("p, port", "PORT", "TCP port (default 18515)"),
            option("d, ib-dev", "DEV", "offer only these devices or interfaces"),
            EXCLUDE,
            option("bind", "ADDRESS", "listen on this address only"),
            option("allow", "CIDR",
                "answer only these subnets or addresses; may repeat (default all)"),
            option("max-clients", "N", "serve this many clients at once, up to 256 (default 16)")
                .manual("Another 256 wait for their turn."),
            option("max-memory", "SIZE", "memory that all clients share (default 8G)")
                .manual("A test that does not fit beside the others is refused."),
            option("cpu", "N|auto", "serve on that core, or each client on one near its adapter"),
            option("gpu", "auto|N|ADDRESS", "keep all clients' buffers in a GPU's memory"),
            option("timeout", "SECONDS",
                "drop a client after this long without progress (default 10)"),
            option("json", "", "print one JSON object for each size and each failure"),
        ]},
    ],
};

#[rustfmt::skip]
pub const DOCTOR: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong doctor [OPTIONS]

Shows the RDMA devices, and how to fix each problem. Exits with 1 if no pingpong could run.",
    operands: Operands::None,
    groups: &[
        OptionGroup { heading: "Options", options: &[
            option("d, ib-dev", "DEV",
                "check only these devices or interfaces, as in mlx5_0,mlx5_1 or 'mlx5_ib*'"),
            EXCLUDE,
            option("strict", "", "exit with 1 on any problem"),
            option("expect", "LIST", "fail unless the host has, say, devices=8,rate=400,mtu=4096")
                .manual("The number of devices must be exact. Each port must have at least that \
                         rate in Gbit/s, and that MTU."),
            option("gpu", "auto|N|ADDRESS", "load the GPU's driver, and register its memory with each adapter")
                .manual("Without it, the GPUs are shown as the kernel has them, and are no problem."),
            option("json", "", "print one JSON object"),
            option("prometheus", "FILE", "write a text file for node_exporter"),
        ]},
    ],
};

#[rustfmt::skip]
pub const SELFTEST: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong selftest [OPTIONS]

Runs both ends of every transport on each port that is up, checking every byte.",
    operands: Operands::None,
    groups: &[
        OptionGroup { heading: "Options", options: &[
            option("d, ib-dev", "DEV",
                "test only these devices or interfaces, as in mlx5_0,mlx5_1 (default all)")
                .manual("sim0 is the software device, which needs no RDMA."),
            EXCLUDE,
            option("gpu", "auto|N|ADDRESS", "keep the buffers of both ends in a GPU's memory"),
            option("full", "",
                "try every flag and edge size, beside the originals if they are installed")
                .manual("The report can be attached to a bug."),
            option("json", "", "print one JSON object for each port and case"),
        ]},
    ],
};
