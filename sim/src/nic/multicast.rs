//! Multicast. A group is a folder with a file for each member, and the sender makes the copies.

use super::qp::Membership;
use super::send_queue::SendWqe;
use super::{Nic, Recipient};
use crate::fabric::{NodeId, folder};
use crate::port::{EVERY_QP, Group, MAX_GROUPS_PER_QP, MAX_QPS, Path};
use crate::{Result, errno_of, require};
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_PROT_ERR, IBV_WC_SUCCESS};
use std::fs;
use std::net::Ipv6Addr;
use std::path::PathBuf;

impl Nic {
    fn group_folder(&self, group: Group) -> Result<PathBuf> {
        Ok(folder::of_fabric(&self.settings.fabric)?.join(format!("group-{group:x}")))
    }

    pub fn attach(&mut self, index: usize, group: Group, gid: Ipv6Addr) -> Result<()> {
        let folder = self.group_folder(group)?;
        let qp = &mut self.qps[index];
        if qp.groups.iter().any(|member| member.gid == gid) {
            return Ok(());
        }
        require(qp.groups.len() < MAX_GROUPS_PER_QP, libc::ENOMEM)?;
        let file = folder.join(qp.number.to_string());
        fs::create_dir_all(folder).map_err(errno_of)?;
        fs::write(&file, "").map_err(errno_of)?;
        qp.groups.push(Membership { group, gid, file });
        Ok(())
    }

    pub fn detach(&mut self, index: usize, gid: Ipv6Addr) -> Result<()> {
        self.catch_up();
        let groups = &mut self.qps[index].groups;
        groups.swap_remove(groups.iter().position(|member| member.gid == gid).ok_or(libc::EINVAL)?);
        Ok(())
    }

    pub fn has_groups(&self, index: usize) -> bool {
        !self.qps[index].groups.is_empty()
    }

    /// Returns the QP numbers of a group's members.
    fn members(&self, group: Group) -> impl Iterator<Item = u32> + use<> {
        let files = self.group_folder(group).ok().and_then(|folder| fs::read_dir(folder).ok());
        let files = files.into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_string_lossy().parse().ok())
    }

    /// Queues a copy for each member, and then the request itself, which has nothing left to send.
    #[cold]
    pub(super) fn enqueue_for_group(
        &mut self,
        index: usize,
        mut send: SendWqe,
        path: Path,
        group: Group,
    ) {
        if send.outcome.is_none() && !self.is_readable(index, &send) {
            send.outcome = Some(IBV_WC_LOC_PROT_ERR);
        }
        let members = self.members(group);
        if send.outcome.is_none() && send.to.qp_number == EVERY_QP {
            for qp_number in members {
                let Ok(link) = self.link_to((qp_number as usize / MAX_QPS) as NodeId) else {
                    continue;
                };
                let path = Some(Path { port: self.links[link].peer.port, ..path });
                let to = Recipient { path, qp_number, selector: group.get(), ..send.to };
                self.admit(index, SendWqe { to, internal: true, ..send.clone() });
            }
        }
        send.outcome = send.outcome.or(Some(IBV_WC_SUCCESS));
        self.qps[index].sends.queue.push_back(send);
    }
}
