//! Which of a port's counters count errors. Each driver has its own names, so the meaning of a
//! counter is guessed from the parts of its name.

use crate::diagnosis::Counters;

#[rustfmt::skip]
const MEANINGS: [(&str, &str); 8] = [
    ("symbol_error link_error_recovery link_integrity port_rcv_errors physical_errors icrc",
        "damaged signals or packets; suspect the cable"),
    ("link_downed", "the link went down"),
    ("rnr out_of_buffer sq_num_rree", "a receiver had no buffer ready"),
    ("seq oos missing_resp", "packets came after a gap, so others were lost or overtaken"),
    ("dup", "packets came twice, as after a lost or late acknowledgement"),
    ("retr timeout slow_restart sq_num_to sq_num_tree", "packets went unanswered, and were sent again"),
    ("drop discard overrun noroutes", "packets were thrown away"),
    ("_err error exceed invalid mismatch oflow no_perm unsup unaligned truncated q_num_ cqovf", "requests or packets failed"),
];

/// Returns what an error counter means, or `None` for a counter of ordinary traffic.
pub fn meaning(counter: &str) -> Option<&'static str> {
    let name = counter.to_lowercase();
    let found = MEANINGS.iter().find(|(parts, _)| parts.split(' ').any(|part| name.contains(part)));
    found.map(|(_, meaning)| *meaning)
}

/// What a growing counter proves about a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterKind {
    /// The port's own cable or transceiver damaged a signal or a packet.
    PhysicalError,
    /// A packet arrived damaged, and any link on its way may have done it.
    UpstreamError,
    LinkDown,
    /// The port's QPs retransmitted packets.
    Retransmit,
    Congestion,
    /// The port has thrown packets away.
    Drop,
}

/// Verdicts depend on these kinds, so only full names match. The names are those of the RDMA core,
/// of rxe, mlx5, mlx4, bnxt_re and irdma in Linux 6.12, of a later efa, and of an Ethernet
/// interface and its DCB.
#[rustfmt::skip]
const KINDS: [(CounterKind, &str); 6] = [
    (CounterKind::PhysicalError, "symbol_error link_error_recovery local_link_integrity_errors \
        port_rcv_errors rx_crc_errors rx_frame_errors"),
    (CounterKind::UpstreamError, "port_rcv_remote_physical_errors rx_icrc_encapsulated"),
    (CounterKind::LinkDown, "link_downed carrier_down_count"),
    (CounterKind::Retransmit, "packet_seq_err implied_nak_seq_err local_ack_timeout_err roce_adp_retrans \
        rcvd_seq_err completer_retry_err sq_num_oos sq_num_to seq_err_naks_rcvd to_retransmits \
        tcpRetransSegs RetransSegs retrans_pkts"),
    (CounterKind::Congestion, "port_xmit_wait np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets \
        cnpSent cnpHandled RxECNMrkd tx_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts \
        pfc_requests pfc_indications"),
    (CounterKind::Drop, "port_xmit_discards out_of_buffer rx_roce_discards rx_roce_drops ip4InDiscards rx_drops"),
];

pub fn kind(counter: &str) -> Option<CounterKind> {
    let found = KINDS.iter().find(|(_, names)| names.split(' ').any(|name| name == counter));
    found.map(|(kind, _)| *kind)
}

/// Returns whether a counter is stuck at its maximum. InfiniBand's standard counters have few bits,
/// and do not wrap.
pub fn is_saturated(counter: &str, count: u64) -> bool {
    let bits = match counter {
        "symbol_error" | "port_rcv_errors" | "port_rcv_remote_physical_errors" => 16,
        "link_error_recovery" | "link_downed" => 8,
        "local_link_integrity_errors" => 4,
        _ => return false,
    };
    count == (1 << bits) - 1
}

/// Returns the counters that are of the `wanted` kind.
pub fn of_kind(counters: &Counters, wanted: CounterKind) -> impl Iterator<Item = (&str, u64)> {
    let alike = counters.iter().filter(move |(name, _)| kind(name) == Some(wanted));
    alike.map(|(name, count)| (name.as_str(), *count))
}

/// Returns the highest count of the `wanted` kind. Drivers count one event under several names, so
/// a sum would count it twice.
pub fn most_of_kind(counters: &Counters, wanted: CounterKind) -> u64 {
    of_kind(counters, wanted).map(|(_, count)| count).max().unwrap_or(0)
}

#[test]
fn only_a_ports_own_damage_is_a_physical_error() {
    for (name, expected) in [
        ("symbol_error", Some(CounterKind::PhysicalError)),
        ("port_rcv_errors", Some(CounterKind::PhysicalError)),
        ("port_rcv_remote_physical_errors", Some(CounterKind::UpstreamError)),
        ("rcvd_seq_err", Some(CounterKind::Retransmit)),
        ("port_xmit_wait", Some(CounterKind::Congestion)),
        // The receiver counts `out_of_sequence`, and adaptive routing makes it grow on a healthy
        // fabric.
        ("out_of_sequence", None),
        ("port_rcv_constraint_errors", None),
        ("", None),
    ] {
        assert_eq!(kind(name), expected, "{name}");
    }
}

/// The names are those of the RDMA core, rxe, mlx5, mlx4, bnxt_re, irdma, hns and efa in Linux
/// 6.12.
#[test]
fn trouble_is_told_from_traffic() {
    let trouble = "symbol_error link_downed port_rcv_errors port_xmit_discards VL15_dropped \
        port_rcv_constraint_errors excessive_buffer_overrun_errors duplicate_request \
        out_of_seq_request completer_retry_err send_err local_ack_timeout_err out_of_sequence \
        out_of_buffer roce_adp_retrans rx_icrc_encapsulated req_transport_retries_exceeded \
        rq_num_oos sq_num_to num_cqovf to_retransmits seq_err_naks_rcvd res_exceeds_wqe \
        rx_roce_discards tcpRetransSegs ip4InDiscards ip6OutNoRoutes rx_err_pkt rx_drops";
    let traffic = "port_xmit_data port_rcv_packets port_xmit_wait unicast_rcv_packets lifespan \
        sent_pkts rcvd_pkts ack_deferred rdma_sends rx_write_requests rx_dct_connect np_cnp_sent \
        np_ecn_marked_roce_packets active_qps watermark_srqs tx_read_resp rx_roce_good_pkts \
        ip4InOctets iwInRdmaReads iwRdmaInv cnpHandled rx_rc_pkt cq_notify keep_alive_rcvd send_wrs";
    for (names, expected) in [(trouble, true), (traffic, false)] {
        for name in names.split(' ') {
            assert_eq!(meaning(name).is_some(), expected, "{name}");
        }
    }
}

#[test]
fn a_counter_is_saturated_only_at_its_own_ceiling() {
    let counts = [
        ("symbol_error", 65535),
        ("link_downed", 255),
        ("symbol_error", 255),
        ("rx_crc_errors", 65535),
    ];
    assert_eq!(counts.map(|(name, count)| is_saturated(name, count)), [true, true, false, false]);
}
