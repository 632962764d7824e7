//! What the flows between two ports say about the paths between them.

use super::flows::{FlowRange, FlowResult};
use super::probes::COPIES;
use crate::diagnosis::{Finding, Place};
use serde::Serialize;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PathState {
    Good,
    /// Large packets fail, but the cause may be on another path.
    Unjudged,
    Lossy,
    Narrow,
    Dead,
}

/// The flows in one direction that have one route. Flows whose routes have gaps share a row only
/// if they have fared alike.
#[derive(Debug, Serialize)]
pub struct PathRow {
    pub state: PathState,
    pub flows: u32,
    /// The label of the first flow that is in this state.
    pub flow_label: u16,
    pub path_mtu: Option<u16>,
    pub sent: Option<u64>,
    pub lost: Option<u64>,
    pub route: Option<Vec<Option<Ipv4Addr>>>,
    /// The last router that gets the packets of a dead or narrow flow.
    pub ends_after: Option<Ipv4Addr>,
}

/// The paths in one direction.
pub struct OneWayPaths {
    pub from: Place,
    pub to: Place,
    pub rows: Vec<PathRow>,
}

fn state(result: &FlowResult) -> PathState {
    match result.failing_size() {
        _ if result.is_dead() => PathState::Dead,
        Some(_) => PathState::Narrow,
        None if result.lost > 0 => PathState::Lossy,
        None => PathState::Good,
    }
}

fn ends_after(result: &FlowResult) -> Option<Ipv4Addr> {
    let route = result.route.as_ref().filter(|route| route.ends_there)?;
    route.hops[usize::from(route.reached) - 1]
}

/// A path may lose the share `max_loss` of its packets.
pub fn rows(flows: FlowRange, results: &[FlowResult], max_loss: f64) -> Vec<PathRow> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (label, result) in flows.labels().zip(results) {
        // The last router is the same for all flows, and often too busy to answer.
        let inner = result.route.as_ref().map(|route| &route.hops[..route.hops.len() - 1]);
        let is_known = inner.is_some_and(|hops| !hops.contains(&None));
        let apart = match state(result) {
            PathState::Lossy if is_known => PathState::Good,
            state => state,
        };
        groups.entry((!is_known, inner, apart)).or_default().push((label, result));
    }
    let mut rows: Vec<_> = groups.values().map(|flows| row(flows, max_loss)).collect();
    doubt_untraced_narrow_rows(&mut rows);
    rows
}

/// Once a router has reported a small MTU, Soft-RoCE keeps to it on all paths to that peer. If no
/// path carries large packets, only a trace shows which of them drops those.
fn doubt_untraced_narrow_rows(rows: &mut [PathRow]) {
    let is_narrow = |row: &PathRow| row.state == PathState::Narrow;
    let are_all_blocked = rows.iter().all(|row| is_narrow(row) || row.state == PathState::Dead);
    if are_all_blocked && rows.iter().any(|row| is_narrow(row) && row.ends_after.is_some()) {
        for row in rows.iter_mut().filter(|row| is_narrow(row) && row.ends_after.is_none()) {
            row.state = PathState::Unjudged;
        }
    }
}

fn row(flows: &[(u16, &FlowResult)], max_loss: f64) -> PathRow {
    let results = || flows.iter().map(|&(_, result)| result);
    let worst = results().map(state).max().unwrap_or(PathState::Good);
    let sent: u64 = results().map(|result| u64::from(result.sent)).sum();
    let lost: u64 = results().map(|result| u64::from(result.lost)).sum();
    let is_allowed = worst == PathState::Lossy && lost as f64 <= max_loss * sent as f64;
    let routes = results().filter_map(|result| result.route.as_ref().map(|route| &route.hops));
    PathRow {
        state: if is_allowed { PathState::Good } else { worst },
        flows: flows.len() as u32,
        flow_label: flows
            .iter()
            .find(|(_, result)| state(result) == worst)
            .map_or(0, |flow| flow.0),
        path_mtu: results().map(|result| result.widest).min().filter(|&mtu| mtu > 0),
        sent: (sent > 0).then_some(sent),
        lost: (sent > 0).then_some(lost),
        route: routes.max().cloned(),
        ends_after: results().find_map(ends_after),
    }
}

/// Returns a finding if some flows are dead in a direction, and the others are clearly alive.
pub fn some_are_dead([there, back]: &[Vec<FlowResult>; 2]) -> Option<Finding> {
    let dead = there.iter().zip(back).filter(|(there, back)| there.is_dead() || back.is_dead());
    let dead = dead.count() as u32;
    let of = there.len() as u32;
    // A path that loses much can lose a whole burst by chance.
    let is_clear = there.iter().chain(back).all(|result| result.lost <= u32::from(COPIES) / 4);
    let ends_after = there.iter().chain(back).find_map(ends_after);
    (is_clear && (1..of).contains(&dead)).then_some(Finding::SomeFlowsDead { dead, of, ends_after })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::flows::Route;

    /// A flow through that spine, or through one that has not answered for 0.
    fn flow(spine: u8, widest: u16, lost: u32) -> FlowResult {
        let hops = [1, spine, 0].map(|last| (last > 0).then_some(Ipv4Addr::new(10, 0, 0, last)));
        let route = Some(Route { hops: hops.into(), reached: 1, ends_there: widest == 0 });
        FlowResult { widest, sent: if widest == 4096 { 100 } else { 0 }, lost, route }
    }

    #[test]
    fn flows_are_grouped_by_their_routes() {
        let results = [
            flow(2, 4096, 0),
            flow(3, 4096, 0),
            flow(3, 4096, 4),
            flow(4, 1024, 0),
            flow(0, 0, 0),
            flow(0, 4096, 0),
            flow(0, 0, 0),
        ];
        let summary = |max_loss| {
            let rows = rows(FlowRange { first: 10, count: 7 }, &results, max_loss);
            let words = |row: &PathRow| format!("{} {:?} {}", row.flows, row.state, row.flow_label);
            rows.iter().map(words).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(summary(0.0), "1 Good 10, 2 Lossy 12, 1 Narrow 13, 1 Good 15, 2 Dead 14");
        assert!(summary(0.02).contains("2 Good 12"));
    }

    #[test]
    fn where_all_flows_are_narrow_only_a_trace_blames_a_route() {
        use PathState::{Good, Narrow, Unjudged};
        for (has_end, last_widest, expected) in [
            (true, 2048, [Narrow, Unjudged, Unjudged]),
            (true, 4096, [Narrow, Narrow, Good]),
            (false, 2048, [Narrow, Narrow, Narrow]),
        ] {
            let mut results = [flow(2, 1024, 0), flow(3, 1024, 0), flow(4, last_widest, 0)];
            results[0].route.as_mut().unwrap().ends_there = has_end;
            let rows = rows(FlowRange { first: 10, count: 3 }, &results, 0.0);
            assert_eq!(rows.iter().map(|row| row.state).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn only_a_clear_split_blames_some_flows() {
        let found = |there: &[(u16, u32)]| {
            let back = vec![flow(2, 4096, 0); there.len()];
            some_are_dead(&[
                there.iter().map(|&(widest, lost)| flow(2, widest, lost)).collect(),
                back,
            ])
        };
        let ends_after = Some(Ipv4Addr::new(10, 0, 0, 1));
        assert_eq!(
            found(&[(0, 0), (4096, 1)]),
            Some(Finding::SomeFlowsDead { dead: 1, of: 2, ends_after })
        );
        for unclear in [&[(0, 0), (4096, 7)], &[(0, 0), (0, 0)], &[(4096, 0), (4096, 0)]] {
            assert_eq!(found(unclear), None);
        }
    }
}
