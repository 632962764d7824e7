//! The options of `sim`.

use super::table::{CommandTable, Operands, OptionGroup, option};

#[rustfmt::skip]
pub const SIM: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong sim [OPTIONS] -- COMMAND...

Runs a libibverbs program, and its children, with the software device sim0 in place of any other.",
    operands: Operands::Command,
    groups: &[
        OptionGroup { heading: "The device", options: &[
            option("adapter", "NAME|list",
                "imitate the limits and quirks of this adapter, such as mlx5 or efa, or list \
                 them")
                .manual("The imitations were read from source, and never compared with \
                         hardware."),
            option("machine", "NAME|list",
                "imitate all devices of a host, such as dgx-h100 or roce-routed, or list them"),
            option("speed", "P",
                "a machine's cables carry this share of their rate, as in 0.01% (default no limit)"),
            option("fabric", "NAME", "reach only this user's programs that give the same name"),
            option("devices", "N",
                "have this many devices from sim0 on, each on a rail of its own, up to 16 \
                 (default 1)"),
            option("host", "N", "be this host of the fabric, 0 to 253 (default 0)")
                .manual("Each port has a LID, GIDs and a subnet of its own."),
            option("link", "ib|roce",
                "a port with a LID, or one with a GID table (default ib, if the adapter has it)"),
            option("mtu", "256|512|1024|2048|4096", "the port's active MTU (default 4096)"),
            option("port-state", "active|down|init|armed", "the port's state (default active)"),
        ]},
        OptionGroup { heading: "Faults", options: &[
            option("fault", "DEVICE:KIND",
                "a fault of that port's cable: loss=3%, corrupt=P, delay=20us, rate=10G, \
                 path-mtu=1024, rail=2, down or up; with @2s, from then on; may repeat")
                .manual("It applies in both directions. There may be up to 64. A machine also \
                         takes pcie-lanes=8 and pfc=off. gpu-rate=5G limits only a program that \
                         has registered a dma-buf."),
            option("loss", "P",
                "lose this share of the UC and UD messages that the command sends")
                .manual("A share is 0 to 1. RC hides this fault and the next two, unless \
                         everything is lost."),
            option("duplicate", "P", "deliver this share of UC and UD messages twice"),
            option("reorder", "P", "let the next UC or UD message overtake this share"),
            option("corrupt", "P", "flip a bit in this share of the messages of any transport"),
            option("late-send-completions", "",
                "complete a send only after the receive of its reply"),
            option("seed", "N", "seed for the choice of faults (default 1)"),
            option("report", "FILE", "append the number of injected faults as each device closes"),
        ]},
    ],
};
