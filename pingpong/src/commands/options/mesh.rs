//! The options of `mesh` and `report`.

use super::devices::EXCLUDE;
use super::table::{CommandTable, Operands, OptionGroup, option};

#[rustfmt::skip]
pub const RULES: OptionGroup = OptionGroup { heading: "Limits and rules", options: &[
    option("margin", "P",
        "a port or a rail is slow this far behind its peers or its baseline (default \
         7%)")
        .manual("From half of that, it gets a note."),
    option("min-bw", "RATE",
        "a link is slow below this rate (370G), or this share of what it can carry \
         (92%)")
        .manual("What a link can carry follows from its ports' rates and PCIe links. \
                 Without this option, hardware must reach 70%."),
    option("min-share", "P",
        "under bisection or all-to-all, each host must keep this share of its rate"),
    option("max-rtt", "TIME",
        "a link is slow if its median round trip is longer: 8 (microseconds), 1ms"),
    option("max-loss", "P",
        "a link may lose this share of packets in each direction (default 0)"),
    option("baseline", "FILE",
        "compare each link with its figures in this earlier output of --json"),
    option("strict", "", "fail on any setting that differs between hosts, such as FEC")
        .manual("Without it, those that may differ by design get a note."),
    option("ignore", "CODES",
        "these problems of a host do not fail the run: odd_firmware,slow_pcie"),
    option("topology", "FILE", "name switches and their ports by this file; may repeat")
        .manual("It may be Slurm's topology.conf, the output of ibnetdiscover or of \
                 dump_fts, or a table of cables."),
]};

#[rustfmt::skip]
const OUTPUT: OptionGroup = OptionGroup { heading: "Output", options: &[
    option("json", "", "print a JSON object for each problem, port and link, and last the verdict"),
    option("json-file", "FILE", "save the same in a file, for `report` or --baseline"),
    option("report", "FILE", "write a page with the verdict, heat maps and each port's facts"),
    option("csv", "FILE", "write a spreadsheet with a row for each port"),
    option("drain-list", "FILE", "write each host that is blamed for certain, a tab and a reason"),
    option("prometheus", "FILE", "write a text file for node_exporter"),
]};

#[rustfmt::skip]
pub const MESH: CommandTable = CommandTable {
    usage: "\
Usage: srun|mpirun ... ibv_pingpong mesh [OPTIONS]    with one task on each host
       ibv_pingpong mesh --hosts LIST [OPTIONS]       through ssh

Tests every link of a cluster, and names the parts that are at fault.
The status is 0 for PASS, 1 for FAIL, and 2 if it could not test or judge.",
    operands: Operands::None,
    groups: &[
        OptionGroup { heading: "What to test", options: &[
            option("hosts", "LIST", "start on these hosts through ssh, as in root@gpu[01-64]")
                .manual("The limit is 2048 hosts. A host that lacks a matching program gets a temporary copy."),
            option("hostfile", "FILE", "start on the hosts in this file through ssh")
                .manual("It may be a file of Slurm, MPI, LSF or Grid Engine, a table with a \
                         column named host, or an Ansible inventory."),
            option("only", "LIST", "test only these hosts, against 8 healthy ones of the others"),
            option("d, ib-dev", "DEV", "test only these devices or interfaces; may repeat"),
            EXCLUDE,
            option("i, ib-port", "PORT", "test only this port of each device"),
            option("quick", "", "test a sample of the links, which finds any one bad port")
                .manual("The sample is four rounds, whatever the number of hosts."),
            option("cross-rail", "", "also test each port with one port on every other rail"),
            option("load", "LIST", "then load the fabric: bisection, all-to-all or incast")
                .manual("Each lasts 10 times --duration. Where the leaves are known, a run \
                         without this option adds one bisection."),
            option("gpu", "auto|N|ADDRESS", "also measure each compute port from a GPU's memory")
                .manual("A port that is slower from there than from host memory, by more than \
                         --margin, blames that GPU's PCIe path."),
            option("soak", "TIME", "repeat all tests for this long, as in 12h")
                .manual("Events are printed as they happen, and the files are written after each \
                         pass."),
            option("monitor", "", "probe lightly and without end, beside real jobs")
                .manual("It prints events, and keeps --prometheus and --drain-list fresh. Its \
                         default for --max-loss is 1%."),
            option("listen", "[ADDRESS:]PORT",
                "serve a monitor's /metrics on this port (default address 127.0.0.1)"),
            option("expect", "LIST", "each host must have, say, devices=8,rate=400,mtu=4096")
                .manual("The rules are those of doctor."),
        ]},
        RULES,
        OUTPUT,
        OptionGroup { heading: "Traffic", options: &[
            option("s, size", "SIZE", "bytes in a timed write (default 64k)"),
            option("duration", "TIME", "write in each direction for this long (default 100ms)")
                .manual("The first half is timed, and the second half is verified."),
            option("n, iters", "N", "datagrams each way, to count losses (default 1000)"),
            option("c, chk", "", "time and verify all of the writes, which may slow them"),
            option("threads", "N",
                "as -c, in N threads for each port (default: by an adapter's rate and the cores)"),
            option("e, events", "", "sleep until each completion instead of polling"),
            option("q, num-qp", "N",
                "write on this many QPs (default 1, 4 above 400G, and 8 for each bond member)"),
            option("no-relaxed-ordering", "", "keep PCIe's strict ordering"),
        ]},
        OptionGroup { heading: "The path", options: &[
            option("g, gid-idx", "INDEX", "use this GID index on every port"),
            option("m, mtu", "256|512|1024|2048|4096",
                "path MTU (default: the smaller of a link's two ports')"),
            option("l, sl", "SL", "service level (default 0)"),
            option("cm", "", "connect the RC QPs through rdma_cm, as iWARP does by itself"),
            option("tclass", "N", "traffic class: DSCP times 4, plus ECN (default 0)"),
            option("flow-label", "N",
                "flow label, from which RoCE v2 takes its UDP source port (default: each \
                 test has its own)"),
            option("hop-limit", "N", "hop limit on InfiniBand (default 64)"),
            option("pkey-index", "N", "index in each port's partition table (default 0)"),
        ]},
        OptionGroup { heading: "Starting the ranks", options: &[
            option("head", "HOST", "the host of rank 0, where the launcher does not tell it"),
            option("p, port", "PORT", "the head's TCP port under a launcher (default 18516)"),
            option("bind", "ADDRESS", "the head listens on this address only"),
            option("rank-port", "PORT",
                "ranks listen from this TCP port up, one for each RDMA port (default any)"),
            option("name", "NAME", "this host's name in the results, under a launcher"),
            option("ssh", "COMMAND", "run this in place of ssh, as in 'ssh -l root'"),
            option("timeout", "SECONDS",
                "give up on a host or a step that is silent this long (default 10)"),
            option("start-timeout", "SECONDS",
                "a host that has not started after this long is absent (default 60)"),
            option("rank", "", "be a rank; --hosts runs this on each host"),
        ]},
    ],
};

pub const REPORT: CommandTable = CommandTable {
    usage: "\
Usage: ibv_pingpong report [OPTIONS] FILE

Judges a run again that `mesh --json-file FILE` has saved, and writes any of its outputs.
The run's own limits hold, unless options replace them. The status is as that of mesh.",
    operands: Operands::File,
    groups: &[RULES, OUTPUT],
};
