//! The ways in which two chosen ends may not be those that the user meant.

use super::mates;
use crate::diagnosis::{End, Finding};
use crate::facts::{Named, Port, PortKind, Survey, Withheld};

/// Returns a finding if the run is not on the rail of the call.
pub fn detour([client, server]: &[Survey; 2], ends: &[End; 2]) -> Option<Finding> {
    if let (Some(address), Some(Withheld::CalledPort)) = (server.tcp, server.withheld) {
        let using = ends[1].device.clone();
        return Some(Finding::CalledPortWithheld { host: server.host.clone(), address, using });
    }
    // The client's address says nothing once the called rail is found: its kernel picks any.
    let [near, far] = [client.port(&ends[0]), server.port(&ends[1])];
    let is_chosen = |[one, other]: [usize; 2]| {
        (Some(&client.ports[one]), Some(&server.ports[other])) == (near, far)
    };
    if far == called_port(server)
        && mates::find(&client.ports, &server.ports).into_iter().any(is_chosen)
    {
        return None;
    }
    passed_over(server, &ends[1]).or(passed_over(client, &ends[0]))
}

/// Returns a finding if the run may cross rails, and the user has not chosen both its ends.
/// `has_named_servers_port` stands for `HOST/DEVICE`.
pub fn missing_mate(
    surveys: &[Survey; 2],
    ends: &[End; 2],
    has_named_servers_port: bool,
) -> Option<Finding> {
    let [client, server] = surveys;
    let ports @ [near, far] = [client.port(&ends[0])?, server.port(&ends[1])?];
    let is_called = Some(far) == called_port(server);
    let is_clients_chosen = client.named == Some(Named::One);
    let is_servers_chosen =
        is_called || server.named == Some(Named::One) && server.ports.len() == 1;
    // The `other` side should have taken the mate of the `leading` side's port.
    let [leading, other] = if is_clients_chosen { [0, 1] } else { [1, 0] };
    let had_a_choice = surveys[other].ports.len() > 1 || surveys[other].withheld.is_some();
    if is_clients_chosen && is_servers_chosen
        || !had_a_choice
        || mates::have_a_subnet_of_their_own(near, far)
    {
        return None;
    }
    let mates = mates::find(&client.ports, &server.ports);
    let port_of = |pair: &[usize; 2], side: usize| &surveys[side].ports[pair[side]];
    let is_in_doubt = match mates.iter().find(|pair| port_of(pair, leading) == ports[leading]) {
        Some(pair) => {
            port_of(pair, other) != ports[other]
                && (client.named.or(server.named).is_some() || is_called)
        }
        // Unlike hosts have no mates, which matters only to a client that has named a port.
        None => is_clients_chosen || has_named_servers_port || surveys[other].withheld.is_some(),
    };
    is_in_doubt.then(|| Finding::NoMate {
        host: surveys[other].host.clone(),
        named: ends[leading].device.clone(),
        using: ends[other].device.clone(),
    })
}

/// Returns a finding if the run is off the compute rails. An address that the user `has_typed` may
/// ask for a storage port, but a host's name may lead anywhere.
pub fn off_the_rails(surveys: &[Survey; 2], ends: &[End; 2], has_typed: bool) -> Option<Finding> {
    let [_, server] = surveys;
    let is_called = has_typed && server.port(&ends[1]) == called_port(server);
    surveys.iter().zip(ends).find_map(|(side, end)| {
        let port = side.port(end).filter(|port| !(is_called && port.kind == PortKind::Storage))?;
        off_rail_port(&side.host, port)
    })
}

pub fn off_rail_port(host: &str, port: &Port) -> Option<Finding> {
    (!port.kind.is_compute()).then(|| Finding::OffTheRails {
        host: host.into(),
        device: port.name(),
        kind: port.kind.name().into(),
    })
}

/// Returns the port that has this side's address in the call. A host's name leads to its front
/// end, so an address there does not ask for that port.
fn called_port(side: &Survey) -> Option<&Port> {
    let has_address = |port: &&Port| side.tcp.is_some_and(|tcp| port.interface_with(tcp).is_some());
    side.ports.iter().filter(has_address).find(|port| port.kind != PortKind::FrontEnd)
}

/// Returns a finding if this side's TCP address belongs to a port other than the chosen one.
fn passed_over(side: &Survey, chosen: &End) -> Option<Finding> {
    let address = side.tcp?;
    if side.port(chosen).is_some_and(|port| port.interface_with(address).is_some()) {
        return None;
    }
    let owner = called_port(side)?;
    Some(Finding::PassedOver {
        host: side.host.clone(),
        address,
        owner: owner.device.clone(),
        using: chosen.device.clone(),
    })
}
