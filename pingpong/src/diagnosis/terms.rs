//! The closed sets of values that the fields of findings take, each with its words.

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident { $($term:ident: $words:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $(#[error($words)] $term),* }
    )*};
}

terms! {
    /// What a device may lack.
    Feature {
        Odp: "on-demand paging for this transport; leave out -o and -O",
        ImplicitOdp: "implicit regions; use -o instead of -O",
        Timestamps: "a completion clock; leave out -t",
        DeviceMemory: "memory of its own; leave out -j",
        DeviceCopies: "a way to copy its own memory, which -c needs with -j",
        UnprotectedMemory: "ibv_alloc_buf (IBVERBS_1.17), which -U needs",
        UnprotectedDomain: "domains for a confidential guest's unprotected memory; leave out -U",
        OneSided: "this RDMA operation, or its provider does; choose another --op",
        PathOptions: "-l, --tclass, --flow-label and --hop-limit",
        Atomics: "atomic operations; choose another --op",
        Events: "completion events; leave out -e",
        Xrc: "the xrc transport",
        Unreliable: "uc and ud, as iWARP has neither; use rc or srq",
    }
    /// What a device has only so much of.
    Resource {
        DeviceMemory: "bytes of device memory",
        CqEntries: "completion entries, one for each of -r and each send",
        SharedReceives: "shared receives (-r)",
        QueuedRequests: "queued requests",
        SendBytes: "bytes for each send (-s, without --op write or read)",
        PartitionKeys: "partition keys (--pkey-index)",
    }
    /// What two sides should agree on.
    Setting {
        Size: "-s",
        Mtu: "-m",
        Qps: "-q",
        Iterations: "-n",
    }
    /// What sets the stall limit.
    LimitSetting {
        Environment: "PINGPONG_TIMEOUT",
        Flag: "--timeout",
        Config: "timeout_ms",
    }
    /// Why a connection is no client.
    Stray {
        Silent: "sent no address in time",
        Closed: "closed without sending an address",
        Foreign: "sent something other than an address",
    }
    /// What is wrong with a control message.
    Flaw {
        NotJson: "is not a JSON object",
        BadValue: "has a missing or impossible value",
        TooLong: "is longer than the limit of 32 KiB",
        OutOfTurn: "is out of turn",
        UnknownPlan: "has a test that this version cannot follow",
        AddressCount: "has the wrong number of addresses",
    }
}
