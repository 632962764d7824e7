//! A range of registered memory, and the check of each access to it.

/// A protection domain's identity.
pub type Domain = u32;

#[derive(Clone, Copy)]
pub struct Region {
    pub domain: Domain,
    /// The address by which work requests refer to the first byte.
    pub base: u64,
    pub length: u64,
    /// Where the first byte is in this process.
    pub address: usize,
    pub writable: bool,
    /// The `IBV_ACCESS_REMOTE_*` flags.
    pub remote_rights: u32,
    pub on_demand: bool,
    pub bindable: bool,
}

/// A bad key, a range outside its region, or an access that the region forbids.
#[derive(Debug)]
pub struct ProtectionFault;

pub type Checked<T> = Result<T, ProtectionFault>;

impl Region {
    /// Returns where a range lies in this process, if `domain` may access the range in that way.
    #[inline]
    pub(super) fn translate(
        &self,
        domain: Domain,
        address: u64,
        length: u64,
        write: bool,
    ) -> Checked<usize> {
        let offset = address.wrapping_sub(self.base);
        let inside = offset <= self.length && length <= self.length - offset;
        let allowed = self.domain == domain && (self.writable || !write);
        if inside && allowed { Ok(self.address + offset as usize) } else { Err(ProtectionFault) }
    }
}
