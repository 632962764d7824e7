//! Which of a port's counters count trouble. Each driver has names of its own, so this goes by
//! their parts.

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

/// `None` for one that counts ordinary traffic.
pub fn meaning(counter: &str) -> Option<&'static str> {
    let name = counter.to_lowercase();
    let found = MEANINGS.iter().find(|(parts, _)| parts.split(' ').any(|part| name.contains(part)));
    found.map(|(_, meaning)| *meaning)
}

/// The names are those of Linux 6.12: the core's, and of rxe, mlx5, mlx4, bnxt_re, irdma, hns and efa.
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
