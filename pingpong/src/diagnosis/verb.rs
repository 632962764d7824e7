//! The calls into libibverbs that can fail, each with the line that the originals then print.

macro_rules! verbs {
    ($($verb:ident: $call:literal, $line:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verb { $($verb),* }

        impl Verb {
            pub(super) fn call(self) -> &'static str {
                [$($call),*][self as usize]
            }

            /// `LegacyLine` fills in what stands in braces.
            pub(super) fn line(self) -> &'static str {
                [$($line),*][self as usize]
            }
        }
    };
}

verbs! {
    ListDevices: "ibv_get_device_list", "Failed to get IB devices list: {error}";
    OpenDevice: "ibv_open_device", "Couldn't get context";
    QueryDevice: "ibv_query_device", "Couldn't query device for its features";
    QueryPort: "ibv_query_port", "Couldn't get port info";
    QueryGid: "ibv_query_gid", "can't read sgid";
    CreateChannel: "ibv_create_comp_channel", "Couldn't create completion channel";
    AllocPd: "ibv_alloc_pd", "Couldn't allocate PD";
    AllocBasePd: "ibv_alloc_pd", "Couldn't allocate base PD";
    AllocParentDomain: "ibv_alloc_parent_domain", "Couldn't allocate parent domain";
    AllocBuffer: "allocating the buffer", "Couldn't allocate work buf.";
    AllocDm: "ibv_alloc_dm", "Dev mem allocation failed";
    CopyToDm: "ibv_memcpy_to_dm", "Copy to dm buffer failed";
    CopyFromDm: "ibv_memcpy_from_dm", "Copy from DM buffer failed";
    RegisterMr: "ibv_reg_mr", "Couldn't register MR";
    RegisterDmabuf: "ibv_reg_dmabuf_mr", "Couldn't register MR";
    Prefetch: "ibv_advise_mr", "Couldn't prefetch MR({errno}). Continue anyway";
    CreateCq: "ibv_create_cq", "Couldn't create CQ";
    ResizeCq: "ibv_resize_cq", "Couldn't resize CQ";
    CreateSrq: "ibv_create_srq", "Couldn't create SRQ";
    CreateQp: "ibv_create_qp", "Couldn't create {qp}";
    ToInit: "ibv_modify_qp", "Failed to modify {qp} to INIT";
    ToRtr: "ibv_modify_qp", "Failed to modify {qp} to RTR";
    ToRts: "ibv_modify_qp", "Failed to modify {qp} to RTS";
    OpenXrcd: "ibv_open_xrcd", "Couldn't Open the XRC Domain {errno}";
    GetSrqNumber: "ibv_get_srq_num", "Couldn't get SRQ num";
    CreateTarget: "ibv_create_qp_ex", "Couldn't create recv QP[{index}] errno {errno}";
    TargetToInit: "ibv_modify_qp", "Failed to modify recv QP[{index}] to INIT";
    TargetToRtr: "ibv_modify_qp", "Failed to modify recv QP[{index}] to RTR";
    TargetToRts: "ibv_modify_qp", "Failed to modify recv QP[{index}] to RTS";
    CreateAh: "ibv_create_ah", "Failed to create AH";
    PostReceive: "ibv_post_recv", "Couldn't post receive ({index})";
    PostSend: "ibv_post_send", "Couldn't post send";
    PollCq: "ibv_poll_cq", "poll CQ failed {errno}";
    ArmCq: "ibv_req_notify_cq", "Couldn't request CQ notification";
    GetCqEvent: "ibv_get_cq_event", "Failed to get cq_event";
    DestroyQp: "ibv_destroy_qp", "Couldn't destroy {qp}";
    DestroySrq: "ibv_destroy_srq", "Couldn't destroy SRQ";
    DestroyTarget: "ibv_destroy_qp", "Couldn't destroy TGT QP[{index}]";
    CloseXrcd: "ibv_close_xrcd", "Couldn't close the XRC Domain";
    DestroyCq: "ibv_destroy_cq", "Couldn't destroy CQ";
    DeregisterMr: "ibv_dereg_mr", "Couldn't deregister MR";
    FreeDm: "ibv_free_dm", "Couldn't free DM";
    DestroyAh: "ibv_destroy_ah", "Couldn't destroy AH";
    DeallocPd: "ibv_dealloc_pd", "Couldn't deallocate PD";
    DestroyChannel: "ibv_destroy_comp_channel", "Couldn't destroy completion channel";
    CloseDevice: "ibv_close_device", "Couldn't release context";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerbError {
    pub verb: Verb,
    pub errno: i32,
    /// Which of several QPs or receives it was.
    pub index: u32,
}

pub type VerbResult<T> = Result<T, VerbError>;

impl Verb {
    pub fn failed(self, errno: i32) -> VerbError {
        VerbError { verb: self, errno, index: 0 }
    }

    pub fn failed_with_errno(self) -> VerbError {
        self.failed(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    }

    /// Providers return an errno, a negated errno, or -1 with `errno` set.
    #[inline]
    pub fn check(self, status: i32) -> VerbResult<()> {
        match status {
            0 => Ok(()),
            -1 => Err(self.failed_with_errno()),
            _ => Err(self.failed(status.saturating_abs())),
        }
    }
}

impl VerbError {
    pub fn at(self, index: usize) -> Self {
        Self { index: index as u32, ..self }
    }
}

/// The text for an errno, as `perror` prints it.
pub(super) fn errno_text(errno: i32) -> String {
    let text = std::io::Error::from_raw_os_error(errno).to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}
