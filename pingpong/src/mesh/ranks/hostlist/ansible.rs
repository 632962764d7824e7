//! An Ansible inventory in its INI form.

use super::line::{ListLine, Refusal};
use super::names::{Hosts, check_count, expand};
use crate::diagnosis::escape;
use std::collections::{BTreeMap, BTreeSet};

/// The variables that say how a host is reached.
#[derive(Default)]
struct Access {
    address: Option<String>,
    user: Option<String>,
}

#[derive(Default)]
struct AnsibleInventory<'text> {
    /// The groups that list hosts, in their order.
    groups: Vec<Group<'text>>,
    hosts: Vec<(ListLine<'text>, String)>,
    of_hosts: BTreeMap<String, Access>,
    /// Each group's variables, with the line that sets the group's user.
    of_groups: BTreeMap<&'text str, (ListLine<'text>, Access)>,
}

struct Group<'text> {
    name: &'text str,
    first_line: ListLine<'text>,
    hosts: BTreeSet<String>,
}

pub(super) fn is_inventory(lines: &[ListLine]) -> bool {
    let has_variable = |line: &str| {
        line.split_whitespace()
            .skip(1)
            .any(|word| word.starts_with("ansible_") && word.contains('='))
    };
    lines.iter().any(|line| section(line.text).is_some() || has_variable(line.text))
}

/// Recognizes the first line that `ansible GROUP --list-hosts` prints.
pub(super) fn is_count(line: &str) -> bool {
    line.starts_with("hosts (") && line.ends_with("):")
}

fn section(line: &str) -> Option<&str> {
    let name = line.strip_prefix('[')?.strip_suffix(']')?;
    name.starts_with(|first: char| first.is_alphabetic() || first == '_').then_some(name)
}

pub(super) fn read(lines: &[ListLine], hosts: &mut Hosts) -> Result<(), Refusal> {
    let mut inventory = AnsibleInventory::default();
    let mut current = "ungrouped";
    for &line in lines.iter().filter(|line| !line.text.starts_with(';')) {
        let read = match (section(line.text), current.split_once(':')) {
            (Some(name), _) => {
                current = name;
                Ok(())
            }
            (None, None) => inventory.add_hosts(line, current),
            (None, Some((group, "vars"))) => {
                let (users_line, access) =
                    inventory.of_groups.entry(group).or_insert((line, Access::default()));
                if access.user.is_none() {
                    *users_line = line;
                }
                access.set(line.text).and_then(|()| match access.address {
                    Some(_) => Err("ansible_host is supported only on a host's own line".into()),
                    None => Ok(()),
                })
            }
            (None, Some((_, "children"))) => Ok(()),
            (None, Some(_)) => {
                Err(format!("[{}] is not a valid inventory section", escape(current)))
            }
        };
        read.map_err(|reason| line.refuse(reason))?;
    }
    inventory.check_groups()?;
    let groups = inventory.groups.iter().map(|group| group.name).chain(["all"]);
    let usual_user =
        groups.filter_map(|name| inventory.of_groups.get(name)?.1.user.as_ref()).next();
    for (&group, (line, Access { user, .. })) in &inventory.of_groups {
        if group != "all" && user.is_some() && user.as_ref() != usual_user {
            return Err(line.refuse("the groups have different users"));
        }
    }
    for (line, name) in &inventory.hosts {
        let Access { address, user } = &inventory.of_hosts[name];
        let host = address.as_ref().unwrap_or(name);
        let login = user.as_ref().or(usual_user).map(|user| format!("{user}@"));
        hosts.add(&(login.unwrap_or_default() + host)).map_err(|reason| line.refuse(reason))?;
    }
    Ok(())
}

impl<'text> AnsibleInventory<'text> {
    fn add_hosts(&mut self, line: ListLine<'text>, group: &'text str) -> Result<(), String> {
        let words = shlex::split(line.text).ok_or("a closing quote is missing")?;
        let Some((pattern, variables)) = words.split_first() else { return Ok(()) };
        if self.groups.last().is_none_or(|last| last.name != group) {
            self.groups.push(Group { name: group, first_line: line, hosts: BTreeSet::new() });
        }
        for name in expand(pattern)? {
            if let Some(current) = self.groups.last_mut() {
                current.hosts.insert(name.clone());
            }
            if !self.of_hosts.contains_key(&name) {
                check_count(self.hosts.len() as u64 + 1)?;
                self.hosts.push((line, name.clone()));
            }
            let access = self.of_hosts.entry(name).or_default();
            for variable in variables {
                access.set(variable)?;
            }
        }
        Ok(())
    }

    /// Refuses groups with different hosts. Nothing says which group is meant, and some groups hold
    /// switches, BMCs or login nodes.
    fn check_groups(&self) -> Result<(), Refusal> {
        let [first, others @ ..] = &self.groups[..] else { return Ok(()) };
        match others.iter().find(|other| other.hosts != first.hosts) {
            None => Ok(()),
            Some(other) => Err(other.first_line.refuse(format!(
                "[{}] and [{}] have different hosts; give the output of \
                 `ansible GROUP --list-hosts`",
                escape(other.name),
                escape(first.name)
            ))),
        }
    }
}

impl Access {
    fn set(&mut self, variable: &str) -> Result<(), String> {
        let Some((name, value)) = variable.split_once('=') else {
            return Err(format!("'{}' is not NAME=VALUE", escape(variable)));
        };
        let value = value.trim().trim_matches(['"', '\'']);
        match (name.trim(), value) {
            ("ansible_host" | "ansible_ssh_host", _) => self.address = Some(value.into()),
            ("ansible_user" | "ansible_ssh_user", _) => self.user = Some(value.into()),
            ("ansible_port" | "ansible_ssh_port", "22") | ("ansible_connection", "ssh") => {}
            (name @ ("ansible_port" | "ansible_ssh_port" | "ansible_connection"), _) => {
                return Err(format!(
                    "{name} is not supported; list only the names, and set this in ~/.ssh/config"
                ));
            }
            _ => {}
        }
        Ok(())
    }
}
