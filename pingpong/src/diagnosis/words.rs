//! The text of each finding. docs/troubleshooting.md is indexed by these lines.
//!
//! No line may contain a phrase of the originals, `bytes in` least of all, because scripts match those.

use super::verb::errno_text;
use super::viewpoint::Viewpoint;
use super::{Dialect, Finding, GidEntry, LimitSetting, PortState, Status, escape, word};
use std::fmt;
use std::time::Duration;

const UPGRADE: &str = "; if it is an earlier release, upgrade both ends";
const ANY_TCP_PORT: &str = "; iWARP calls any free TCP port there, which a firewall must allow";

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.words(&Viewpoint::local()))
    }
}

impl Finding {
    #[expect(clippy::too_many_lines, reason = "it is one table, with a row for each finding")]
    #[rustfmt::skip]
    pub(super) fn words(&self, viewpoint: &Viewpoint) -> String {
        use Finding::*;
        let Viewpoint { this_side, on_this_side, the_peer, this, our } = viewpoint;
        let advice = format!("`{}`", self.command().unwrap_or_default());
        match self {
            // What was asked for.
            Rule { rule } => rule.clone(),
            Usage { flaw, command } => format!(
                "{}; see `{} --help`", escape(flaw), format!("ibv_pingpong {command}").trim()),
            BadValue { source_name, text, expected } => format!(
                "{source_name}: '{}' is not {expected}", escape(text)),
            Range { name, value, min, max } => format!(
                "{name} {value} is outside the allowed range, {min} to {max}"),
            ReadAs { flag, text, value } => format!("-{flag} {} is read as {value}", escape(text)),
            OverLimit { what, asked, limit } => format!(
                "{what} would be {asked}, and the limit is {limit}"),
            SendQueueFull =>
                "the send queue is full; it is meant for one send at a time, unless the \
                 harness gives pp_init_ctx a tx_depth or defines PINGPONG_TX_DEPTH".into(),

            // This host.
            System { action, errno } => format!("cannot {action}: {}", errno_text(*errno)),
            VerbFailed { call, errno: 0 } => format!("{call} failed: the provider gave no reason"),
            VerbFailed { call, errno } => format!("{call} failed: {}", errno_text(*errno)),
            NoKernelSupport => format!("this kernel has no RDMA support loaded; try {advice}"),
            NoDevice { .. } => format!(
                "the kernel has no RDMA device; load your adapter's driver, or add Soft-RoCE \
                 with {advice}"),
            NoUverbs { devices } => format!(
                "the kernel has {} but offers no access to programs; try {advice}",
                devices.join(", ")),
            NoDeviceFiles { devices } => format!(
                "the kernel has {} but /dev/infiniband is missing; start a container with {advice}",
                devices.join(", ")),
            NoProvider { devices } => format!(
                "the kernel has {} but libibverbs has no driver for it; try {advice}",
                devices.join(", ")),
            TrySim => format!("to run without RDMA, use the software device: {advice}"),
            OtherDevices { devices, wanted } => format!(
                "{}the devices {on_this_side} are: {}, as {advice} shows",
                wanted.as_ref().map(|name| format!("there is no {}; ", escape(name))).unwrap_or_default(),
                devices.join(", ")),
            DeviceDenied => format!("check who may read and write the device, with {advice}"),
            NoDeviceFile { device, .. } => format!(
                "the kernel has {device} but its file is missing; start a container with \
                 {advice}"),
            DeviceWithheld => format!(
                "the device's file is there but a cgroup or another namespace keeps it from \
                 this process; give a container the device with {advice}, not as a volume"),
            DevicesHidden => format!(
                "the kernel has RDMA, but this process is shown no device; a container needs \
                 {advice}, and the device in its network namespace if `rdma system` on the \
                 host says exclusive"),
            CgroupLimit { device, limits, .. } => format!(
                "a cgroup limits the use of {device} to {limits}; try {advice}"),
            LockedMemory { limit, needed, remedy } => format!(
                "the locked-memory limit is {} KiB and this run needs at least {} KiB; \
                 {remedy}",
                limit / 1024, needed.div_ceil(1024)),
            LittleLockedMemory { limit, remedy } => format!(
                "the locked-memory limit is only {} KiB; {remedy}", limit / 1024),

            // The device and its port.
            Lacks { device, feature } => format!("{device} lacks {feature}"),
            DeviceLimit { device, resource, asked, limit } => format!(
                "this run needs {asked} {resource}, and {device} allows at most {limit}"),
            Iwarp { device } => format!(
                "{device} is an iWARP device, whose QPs connect only through rdma_cm; run \
                 {advice} on both sides"),
            NoSuchTransport { device, transport } => format!(
                "{device} may lack the {transport} transport; {advice} tries each"),
            NoNewSend => "the device may lack the ibv_wr_* API; try without -N".into(),
            NoSuchPort { device, asked, count: 1 } => format!(
                "{device} has no port {asked}: it has only port 1"),
            NoSuchPort { device, asked, count } => format!(
                "{device} has no port {asked}: it has ports 1 to {count}"),
            PortNotActive { device, port, state, ethernet, no_carrier, .. } => {
                let why = match (no_carrier, ethernet, state) {
                    (true, ..) => "its interface has no carrier; check the cable and the switch, then",
                    (_, true, _) => "its interface is down; try",
                    (.., PortState::Down) => "it has no link; check the cable and the switch, then",
                    _ => "the link is up but no subnet manager has configured it; try",
                };
                format!("port {port} of {device} is {state}: {why} {advice}")
            }
            OtherPortUp { end } => format!("without -d the first device is used; {end} is up"),
            AddressElsewhere { address, using, owner } => format!(
                "this run is on {using}, but {address} belongs to {}; {owner} tests that",
                owner.device),
            PassedOver { host, address, owner, using } => format!(
                "{address} belongs to {owner} on {host}, but the other side offers no port \
                 to match, so this run is on {using}"),
            OffTheRails { host, device, kind } => format!(
                "this run is on {}, a {} port of {}, and not on a compute rail; choose a \
                 port with -d, from those that `ibv_pingpong doctor` lists",
                escape(device), escape(kind), escape(host)),
            NoMate { host, named, using } => format!(
                "{} offers no working port on the rail of {}, so this run is on its {}; to cross \
                 rails, name both ports, as in -d DEVICE HOST/DEVICE",
                escape(host), escape(named), escape(using)),
            CalledPortWithheld { host, address, using } => format!(
                "{address} belongs to a port that {} does not offer, so this run is on its {}; \
                 check the server's -d and --exclude",
                escape(host), escape(using)),
            OwnRailUnknown { address, using } => format!(
                "this run is on {}, which may not be on the rail of {address}; give -d with that \
                 rail's port, or run `ibv_pingpong serve` there",
                escape(using)),
            ServerElsewhere { called, using: Some(using) } => format!(
                "the server uses {using}, and not the called address {called}; if that is the rail \
                 to check, call {using}, and otherwise give the server that rail's -d"),
            ServerElsewhere { called, using: None } => format!(
                "the server at {called} does not tell which of its ports it uses; to check one \
                 rail of several, run `ibv_pingpong serve` there"),
            ManagementPort { device } => format!(
                "{} manages the NVSwitches {on_this_side}, and reaches no other host; give -d with \
                 a compute port that `ibv_pingpong doctor` lists",
                escape(device)),
            NoLid => "the port has no LID; is a subnet manager running?".into(),
            MtuAboveLink { asked, active } => format!(
                "-m {asked} exceeds the port's active MTU of {active}; use -m {active} on \
                 both sides"),
            HopLimitReplaced =>
                "on RoCE the kernel gives a connected QP its route's hop limit, whatever \
                 --hop-limit says".into(),
            Event { event } => format!("the device reported an event: {}", event.meaning()),

            // GIDs.
            UnusableGid { index, usable, more } => {
                let flaw = match index {
                    Some(index) => format!("-g {index} names no GID"),
                    None => "RoCE needs a GID index".into(),
                };
                let usable = joined(usable.iter().map(GidEntry::to_string), ", ");
                let more = if *more { ", more, which `ibv_pingpong doctor` lists" } else { "" };
                format!("{flaw}; the usable indexes are {usable}{more}")
            }
            NoGids => format!(
                "the port's GID table is empty; its interface, which {advice} shows, needs \
                 an address in {this} network namespace"),
            ForeignGid { entry } => format!(
                "{this} network namespace has no address on the port, so GID {entry} is \
                 another's"),
            UnassignedGid { entry } => format!(
                "GID {entry} comes from the MAC, and its interface lacks that address; leave \
                 out -g, or give the interface an address"),
            PeerWithoutGid => format!(
                "{the_peer} sent no GID, which this port needs; give {the_peer} a usable -g"),
            GidFamilies { local, remote, matching } => {
                let remedy = match matching {
                    Some(index) => format!("-g {index} {on_this_side} would match"),
                    None => format!("no index {on_this_side} matches, so change {the_peer}'s -g"),
                };
                format!(
                    "{our} GID {local} and {the_peer}'s {remote} are different kinds of address; \
                     {remedy}")
            }
            GidGone { gid, index, now_at, bond } => {
                let fate = now_at.map_or("is gone".into(), |now| format!("has moved to {now}"));
                let cause = match bond {
                    Some(bond) => format!("the bond {bond} fails over or its addresses change"),
                    None => "an address is removed".into(),
                };
                format!("{our} GID {gid} was at index {index} and {fate}, as happens when {cause}")
            }
            NoRoute { local, remote } => format!(
                "there is no route from {our} GID {local}, through its interface, to \
                 {the_peer}'s {remote}"),
            ReversePathFilter { interface, remote, other } => format!(
                "{our} {interface} has a strict rp_filter and drops what {remote} sends, \
                 because the route back is through {other}; try {advice}"),
            NoNeighbour { interface, remote, routed } => {
                let interface = interface.as_deref().unwrap_or("the port");
                let remote = remote.to_canonical();
                let subject = if *routed {
                    format!("the router from {interface} to {remote}")
                } else {
                    format!("{remote} is on the subnet of {interface} but")
                };
                format!(
                    "{subject} does not answer ARP or neighbour discovery; check the cable and \
                     the VLAN")
            }
            LinkLayers { device, ethernet } => {
                let [own, theirs] =
                    if *ethernet { ["Ethernet", "InfiniBand"] } else { ["InfiniBand", "Ethernet"] };
                format!(
                    "{device} {on_this_side} is on {own}, {the_peer}'s port is on {theirs}, and no \
                     setting lets those two talk")
            }
            FollowedGid { entry } => format!(
                "using GID index {entry} instead, to match {the_peer}"),
            UnsetGid { entry } => format!(
                "my_dest has no GID of this port, so {the_peer} is given GID index {entry}"),
            FoundVersion { entry } => format!(
                "the client's time includes a search for its version of RoCE, which found \
                 GID index {entry}; for true figures, give -g {} {on_this_side}", entry.index),
            LostInSearch { entry } => format!(
                "the client's first message was lost in a search for its version of RoCE; \
                 give -g {} {on_this_side}",
                entry.index),

            // The exchange.
            ListeningOn { port } => format!("listening on port {port}"),
            NoDestFields => format!(
                "{the_peer} sent none of the fields that this harness has in \
                 PINGPONG_DEST_FIELDS"),
            OtherDestFields { here, peer } => format!(
                "PINGPONG_DEST_FIELDS has {here} bytes {on_this_side} and {peer} at \
                 {the_peer}"),
            PortTaken { port } => format!(
                "TCP port {port} is taken; `ss -ltnp` shows by whom, and -p picks another"),
            NameUnresolved =>
                "the server's name has no address; check it with `getent hosts NAME`".into(),
            NothingListens { address } => format!(
                "nothing listens at {address}; start the server first, with the same -p"),
            Unreachable { address, errno } => format!(
                "cannot reach {address}: {}", errno_text(*errno)),
            InVrf { address, interface, vrf } => format!(
                "{address} is on the subnet of {interface}, which is in the VRF {vrf}; call \
                 another address of that host, or use {advice} on both sides"),
            DroppedCaller { address, reason } => format!(
                "dropped a connection from {address}, which {reason}"),
            ExchangeEnded => format!(
                "{the_peer} closed the connection during the exchange; its own output should \
                 say why"),
            ExchangeSilent { seconds } => format!(
                "{the_peer} said nothing for {} s while setting up", tenths(*seconds)),
            ServerBusy { seconds } => format!(
                "the server was busy with another client for all of {} s; try later, or wait \
                 longer",
                tenths(*seconds)),
            NotARecord => format!(
                "{the_peer}'s answer is not part of a pingpong exchange; is another service \
                 on that port?"),
            OtherDialect { here } => {
                let sent = match here {
                    Dialect::Srq => "a single address, as rc, uc and ud do",
                    _ => "many addresses, as srq does",
                };
                format!("{this_side} runs {}, but {the_peer} sent {sent}", here.name())
            }

            // The peer.
            OtherTransport { here, peer } => format!(
                "the transport is {here} {on_this_side} and {peer} on {the_peer}"),
            Differs { setting, here, peer } => format!(
                "{setting} is {here} {on_this_side} and {peer} on {the_peer}"),
            PeerLeft => format!("{the_peer} left: it closed the connection, or was killed"),
            PeerLeftEarly => format!(
                "{the_peer} closed the connection before its greeting; it has most likely \
                 left, or was killed"),
            PeerSilent => format!(
                "{the_peer} does not answer over TCP either; it may be stopped, or its host \
                 down"),
            PeerStoppedEarly => format!("{the_peer} finished, and will send no more"),
            PeerGaveNoReason => format!("{the_peer} failed, and did not say why"),
            Verbatim { line } => line.clone(),
            BadControlMessage { flaw } => format!("{the_peer} sent a control message that {flaw}"),
            PlainServer { option } => format!(
                "{option} needs `ibv_pingpong` as the server; this one only answers plain \
                 pings{UPGRADE}"),

            // The run.
            Progress(progress) => progress.to_string(),
            Stalled { seconds, set_by } => format!("nothing happened for {} s ({} sets this limit)",
                tenths(*seconds), set_by.unwrap_or(LimitSetting::Environment)),
            NoCompletion => "no completion came within the time limit".into(),
            FailedCompletion { status } => match *status {
                // These are a local length error and a local operation error.
                Status(1 | 2) => format!("a message did not fit the buffer or the QP on {this_side}"),
                // These are a remote invalid request and a remote operation error.
                Status(9 | 11) => "a message did not fit the receiver's buffer or path MTU".into(),
                Status::RETRIES_EXCEEDED | Status::RESPONSE_TIMEOUT =>
                    format!("{the_peer}'s QP did not acknowledge a message"),
                Status::FLUSHED => "the QP went into the error state".into(),
                _ => "the device failed a work request".into(),
            },
            NothingArrived { ethernet: true } =>
                "TCP works, but no RDMA packet arrived; check that no firewall blocks UDP port \
                 4791, and that the two GIDs can `ping` each other".into(),
            NothingArrived { ethernet: false } =>
                "TCP works, but no RDMA packet arrived; check that both ports are on one subnet \
                 and partition, with `ibping`".into(),
            NothingArrivedOnEfa =>
                "TCP works, but no RDMA packet arrived; check that both hosts are in one zone, and \
                 that their security group allows all traffic to and from itself".into(),
            NothingCameBack { messages, answers } => format!(
                "{the_peer} received {messages} messages and sent {answers} answers, but \
                 none came back; check the path from {the_peer} to {this_side}"),
            UnknownSettings { transport, size, mtu } => format!(
                "{the_peer} does not tell its settings; it may not be running {transport} -s \
                 {size}{} as {this_side} is",
                mtu.map(|mtu| format!(" -m {mtu}")).unwrap_or_default()),
            Lost { transport, message } => format!(
                "message {message} or its reply was probably lost, and {transport} does not \
                 retransmit"),
            PlainPeerGone { received } => format!(
                "{the_peer} may have been killed, or have finished with -n {received}"),
            WrongLength { iteration, expected, found } => format!(
                "corrupt data at iteration {iteration}: the length is {found}, not \
                 {expected}"),
            WrongBytes { iteration, qp, offset, expected, found } => format!(
                "corrupt data at iteration {iteration}{}, offset {offset}: expected {}, \
                 found {}",
                qp.map(|qp| format!(" of QP {qp}")).unwrap_or_default(), hex(expected), hex(found)),
            WrongHeader => "corrupt data in a segment's header".into(),
            Unnumbered => "a message arrived without its sequence number".into(),
            EchoAssumed =>
                "-c expects this server to send back what it received, as the originals do".into(),
            OnlyEchoChecked =>
                "this server's QPs share one buffer, where a later message can cover a \
                 corrupt one, so -c vouches only for the way back".into(),
            SharedCheckBuffer =>
                "no memory for a second buffer, so -c cannot tell an echo from a message \
                 that was never written".into(),

            // What probes have found.
            PathMtu { passes, fails, datagram } => format!(
                "probes of {passes} bytes pass and {fails} do not: the path's MTU is smaller \
                 than the ports'; {}",
                match (passes, datagram) {
                    (..256, _) => "no MTU is that small, so look for a filter on the path".into(),
                    (_, true) => format!("keep -s within {passes}"),
                    _ => format!("use -m {passes}"),
                }),
            OneWay { from, to } => format!(
                "probes pass one way, but none passes from {from} to {to}; check the \
                 sender's route and the receiver's filters"),
            NoProbePassed { client, server } => format!(
                "no probe passes either way between {client} and {server}, however small"),
            SomeFlowsDead { dead, of, ends_after } => format!(
                "on fresh QPs, {dead} of {of} flows are dead{} while the others pass, so some of \
                 the equal paths between the two ports drop packets (ECMP or a bond chooses one by \
                 the UDP source port); `ibv_pingpong rc --paths` lists them",
                ends_after.map_or(String::new(), |router| format!(" after the router {router},"))),
            SomeQpsDead { dead, of } => format!(
                "nothing has got through on {dead} of the {of} QPs, while the others work; each QP \
                 may take a path of its own"),
            BadPaths { flows, of } => format!("{flows} of {of} flows are on bad paths"),
            OtherRails { client, server } => format!(
                "{client} and {server} are on different subnets, and no probe passes between \
                 them"),
            ProbesPassed { largest, lost: 0, .. } => format!(
                "on fresh QPs, probes of up to {largest} bytes pass both ways"),
            ProbesPassed { largest, lost, sent } => format!(
                "on fresh QPs, probes of up to {largest} bytes pass both ways, but {lost} of \
                 {sent} were lost"),
            OtherPath { client, server, moves } => {
                let options = match moves {
                    [true, false] => format!("{} on the client", client.end),
                    [false, true] => format!("{} on the server", server.end),
                    _ => format!("{} on the client and {} on the server", client.end, server.end),
                };
                format!("probes pass both ways from {client} to {server}; use {options}")
            }
            ClassDropped { traffic_class, service_level } => format!(
                "probes pass with traffic class and service level 0, and not with --tclass \
                 {traffic_class} -l {service_level}; check the switches' QoS, or leave those \
                 out"),
            RoceVersions { client, server } => format!(
                "the client's GID is {client} and the server's {server}, and those cannot \
                 talk"),
            UcWritesStuck =>
                "a uc QP may have stopped taking writes, as Soft-RoCE's does for good once \
                 one has lost its last packet; to count losses, keep -s within -m, or use \
                 --op send".into(),

            // What remains possible where nothing could be probed.
            OtherSubnet { local, remote, better: Some(end) } => format!(
                "{our} GID {local} is not on the subnet of {}; another GID {on_this_side} is, so \
                 use {end}", remote.to_canonical()),
            OtherSubnet { local, remote, better: None } => format!(
                "{our} GID {local} is not on the subnet of {}; if `ping -I` fails between the two, \
                 {the_peer} may be on another rail", remote.to_canonical()),
            MaybePathMtu { packet } => format!(
                "or the path may drop packets of {packet} bytes; if -s 64 passes, its MTU is \
                 the cause"),
            MaybeOtherVersion { other } => format!(
                "or the two may speak different versions of RoCE; if {the_peer}'s is {}, use \
                 -g {} {on_this_side}",
                other.kind, other.index),

            // The verdict.
            CutShort => "the server was interrupted, which cut the measurement short".into(),
            LossAboveLimit { lost, sent, allowed } => format!(
                "{lost} of {sent} messages were lost, and --max-loss allows {}%", percent(*allowed)),
            SlowerThanLimit { size, p99_ns, allowed_ns } => format!(
                "p99 is {:?} at size {size}, and --max-p99 allows {:?}",
                Duration::from_nanos(*p99_ns), Duration::from_nanos(*allowed_ns)),
            NoRoundTrips => "no round trip was measured, so --max-p99 is not met".into(),
            NothingMeasured =>
                "the run ended before it had measured enough, so its health check is not met".into(),
            Outage { size, at_s, seconds, total } => format!(
                "at size {size}, nothing was heard for {} s from {} s into the run; {} s of \
                 silence in all",
                tenths(*seconds), tenths(*at_s), tenths(*total)),
            OutageAboveLimit { share, allowed } => format!(
                "with the time of its outages the run lost {}%, and --max-loss allows {}%",
                percent((*share * 1e4).ceil() / 1e4), percent(*allowed)),
            GapAboveLimit { size, at_s, seconds, allowed } => format!(
                "at size {size}, nothing was heard for {:?} from {at_s:.3} s into the run, \
                 and --max-gap allows {:?}",
                duration(*seconds), duration(*allowed)),
            BandwidthBelowLimit { size, mbit_per_s, needed } => format!(
                "the rate is {mbit_per_s:.2} Mbit/s in one direction at size {size}, and \
                 --min-bw asks for {needed}"),
            CountersMoved { host, device, moved } => format!(
                "error counters of {} on {} moved: {}; a port also counts other traffic",
                word(device), word(host),
                joined(moved.iter().map(|(name, count)| format!("{name} +{count}")), ", ")),
            Interrupted => "the run was interrupted, so its health check is not met".into(),
            OffPath => "a health check passes only on the path that was asked for".into(),
            ClassOneWay { of, here, peer } => {
                let theirs = match peer {
                    Some(peer) => format!("sends in {peer}"),
                    None => "does not tell its own".into(),
                };
                format!(
                    "{this_side} sends in {} {here}, but {the_peer} {theirs}; `ibv_pingpong` as \
                     the server would follow its client", escape(of))
            }
            DuplicateAddress { gid, lid } => format!(
                "the two hosts have the same address, {}, so each one's packets come back to it; give \
                 one of them another",
                gid.map_or(format!("LID {lid}"), |gid| gid.to_canonical().to_string())),

            // `serve`, and HOST/DEVICE.
            MemoryInUse { needed, free } => format!(
                "this test needs {} MiB, and other clients leave {} MiB of the server's \
                 --max-memory; try later",
                needed.div_ceil(1 << 20), free >> 20),
            NotOffered { host, asked, offered } => format!(
                "{} offers no {}, only {}", word(host), escape(asked), escape(&offered.join(", "))),
            ServerCannotChoose => format!(
                "HOST/DEVICE needs `ibv_pingpong` as the server, so give this one -d \
                 instead{UPGRADE}"),
            ClientCannotChoose => format!(
                "`ibv_pingpong serve` answers only `ibv_pingpong`; for another client, start \
                 a server of its transport{UPGRADE}"),
            NotAllowed { address: None } => "the server's --allow leaves out this host".into(),
            NotAllowed { address: Some(address) } => format!(
                "the server's --allow leaves out {address}"),

            // A mesh.
            HeadLeft => "the mesh's head has gone, or fallen silent".into(),
            RankRefused { reason } => format!(
                "the mesh's head has refused this rank: {}", escape(reason)),
            HeadUnproven =>
                "what answers at the head's address has not proven that it is of this job; \
                 it may be another release of ibv_pingpong, or another program".into(),
            NoMeshKey { reason } => format!(
                "the mesh has no key by which to know its ranks ({}); give every rank the \
                 same secret text in PINGPONG_MESH_KEY", escape(reason)),

            // Other releases.
            MaybeEarlierServer =>
                "or the server is an earlier release of `ibv_pingpong`; if so, upgrade both \
                 ends".into(),
            EarlierClient =>
                "the client seems to be an earlier release, which can only ping this one; \
                 for more, upgrade both ends".into(),

            // The options of `ibv_pingpong`.
            PerftestSpelling { spelling, ours } => format!(
                "{} is perftest's; {ours}", escape(spelling)),
            NoInline { device, bytes } => format!(
                "{device} will not inline {bytes} bytes; give --inline less"),
            NoHugePages => format!(
                "there are too few free huge pages, as each buffer takes whole ones; try \
                 {advice}"),
            FarCpu { device, cpu } => format!(
                "this process may use no core near {device}, so it runs on core {cpu}"),
            QpLossAboveLimit { qp, lost, sent, allowed } => format!(
                "QP {qp} lost {lost} of its {sent} messages, and --max-loss allows {}%",
                percent(*allowed)),
            PlainPeer { what } => format!("{what} needs `ibv_pingpong` as {the_peer}{UPGRADE}"),
            MaybeAwaitingClients =>
                "or the server may still be waiting for the rest of its -c clients; start \
                 them sooner".into(),

            // rdma_cm.
            NoCmLibrary => format!(
                "rdma_cm needs librdmacm.so.1, of rdma-core 23 or later; try {advice}"),
            NoCmDevice => format!(
                "rdma_cm needs /dev/infiniband/rdma_cm; try {advice}, and pass that file to \
                 a container"),
            CmNeedsAddress { device, ethernet } => format!(
                "rdma_cm finds a port by its IP address, and {device} has none {on_this_side}; \
                 give one to its {}, which {advice} shows",
                if *ethernet { "interface" } else { "IPoIB interface" }),
            CmOtherPort { address, device, taken, port } => format!(
                "rdma_cm takes port {port} of {taken} for {address}, so this run cannot be \
                 on {device}"),
            CmOtherGid { asked, taken } => format!(
                "rdma_cm takes GID {taken} for that address, so this run cannot be on -g \
                 {asked}"),
            CmGidNoAddress { device, index } => format!(
                "rdma_cm goes by IP addresses, and GID {index} of {device} is none of its \
                 interface's"),
            CmFailed { address, event, status, iwarp } => {
                let status = match status {
                    ..0 => errno_text(status.saturating_abs()),
                    _ => format!("status {status}"),
                };
                let hint = if *iwarp && !event.contains("ADDR") { ANY_TCP_PORT } else { "" };
                format!("rdma_cm could not connect to {address}: {}, {status}{hint}", escape(event))
            }
            CmUnanswered { address, iwarp } => format!(
                "rdma_cm heard nothing from {address}{}", if *iwarp { ANY_TCP_PORT } else { "" }),
            IwarpWithOther { iwarp, other } => format!(
                "{iwarp} is an iWARP device and {other} is not, so they cannot connect; \
                 choose others with -d"),

            // GPU memory.
            NoGpuLibrary { gpus } => format!(
                "no GPU driver is installed: neither libcuda.so.1 nor libamdhip64.so loads{}",
                match gpus.first() {
                    Some(gpu) => format!(", although there is a GPU at {gpu}; install its driver, \
                        or start the container with its GPUs"),
                    None => ", and sysfs shows no GPU".into(),
                }),
            NoGpuKernelDriver { gpu } => format!(
                "no kernel module of its vendor drives the GPU at {gpu}; install or load that, \
                 and see {advice}"),
            GpuDriverMismatch =>
                "the GPU's library is not of the same version as its kernel module; after an \
                 upgrade, reboot".into(),
            GpuHidden { gpu } => format!(
                "the GPU at {gpu} is hidden from this process; ask the container or the job for \
                 it, and check CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES"),
            NoSuchGpu { asked: Some(asked), gpus } if !gpus.is_empty() => format!(
                "there is no GPU {asked}; this process has {}",
                joined(gpus.iter().zip(0..).map(|(gpu, number)| format!("{number} ({gpu})")), ", ")),
            NoSuchGpu { .. } => "the GPU's driver finds no GPU".into(),
            NoGpuForAdapter { device } => format!(
                "--gpu names no GPU for {device}; add it to the list, or choose adapters with -d"),
            GpuCallFailed { call, error } => format!("{call} failed: {}", escape(error)),
            GpuUnregistered { device, gpu } => format!(
                "{device} cannot register the memory of the GPU at {gpu}"),
            NoGpuDirect =>
                "its driver says that this GPU has no GPUDirect RDMA; that takes a GPU for data \
                 centres or workstations".into(),
            GpuDriverTooOld =>
                "the GPU's driver is too old for dma-buf; upgrade to NVIDIA's 515 or ROCm 5.6, or \
                 later".into(),
            GpuDriverClosed =>
                "NVIDIA's closed kernel modules have no dma-buf; install the open ones".into(),
            NoDmabufExport => "the GPU's driver says that it cannot export a dma-buf".into(),
            NoDmabufImport { device } => format!(
                "{device} takes no dma-buf; that needs an adapter's driver that has it, Linux 5.12 \
                 and rdma-core 34"),
            NoPeerToPeerDma { option } => format!(
                "the kernel lacks {option}, so a dma-buf of this GPU would move to host memory; \
                 boot a kernel that has it"),
            NoPeermem { nvidia: true } => format!(
                "no peermem module has taken the memory; with MLNX_OFED or DOCA, try {advice}"),
            NoPeermem { nvidia: false } =>
                "no peermem module has taken the memory; that needs ROCm's own amdgpu module, \
                 and MLNX_OFED or DOCA".into(),
            LittleBar { bar, needed } => format!(
                "the buffers need {} MiB, and the GPU's BAR has only {} MiB for all its users; \
                 lower -s or --window, or turn on a resizable BAR in the BIOS",
                needed.div_ceil(1 << 20), bar >> 20),
            FarGpu { device, gpu } => format!(
                "the GPU at {gpu} is on another NUMA node than {device}, which can halve the \
                 bandwidth; {advice} shows which are near each other"),
            AcsRedirects { device, gpu, bridge } => format!(
                "ACS on the bridge {bridge} sends the traffic between {device} and the GPU at {gpu} \
                 through the CPU; unless a VM needs it, turn it off with {advice}"),
        }
    }
}

fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

fn percent(share: f64) -> f64 {
    (share * 1e8).round() / 1e6
}

/// A peer may send any number.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn hex(bytes: &[u8]) -> String {
    joined(bytes.iter().map(|byte| format!("{byte:02x}")), " ")
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
