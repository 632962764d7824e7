//! UCX, libfabric, and Open MPI on each of them.

use crate::support::*;
use crate::{Fabric, Listens, has_row};

/// These settings leave UCX no way around the device.
const UCX: &str = "UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=sim0:1 UCX_HANDLE_ERRORS=none";

#[test]
fn ucx() {
    for fabric in Fabric::both() {
        fabric
            .command("ucx_info -d")
            .run()
            .passes()
            .prints(&["Transport: rc_verbs", "Transport: ud_verbs"]);
        for test in [
            "tag_lat",
            "ucp_put_bw",
            "ucp_get",
            "am_lat -d sim0:1 -x rc_verbs",
            "am_lat -d sim0:1 -x ud_verbs",
        ] {
            let side = format!("{UCX} ucx_perftest -p PORT -n 20 -w 2 -t {test}");
            has_row(
                fabric.pair(Listens::Tcp, &side, &format!("{side} 127.0.0.1")),
                &["Final:", "20"],
            );
        }
    }
}

#[test]
fn libfabric() {
    for fabric in Fabric::both() {
        fabric.command("fi_info -p verbs").run().passes().prints(&["FI_EP_MSG"]);
        for endpoint in ["msg", "rdm", "dgram"] {
            let side =
                |place| format!("fi_pingpong -p verbs -e {endpoint} -I 10 -S 256 -c {place}");
            has_row(
                fabric.pair(Listens::Tcp, &side("-B PORT"), &side("-P PORT 127.0.0.1")),
                &["256", "10"],
            );
        }
    }
}

fn mpi(fabric: &Fabric, components: &str) {
    let launcher = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -H localhost:2 -n 2 \
        --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1";
    let line = c_program("mpi").under(&format!("env {UCX} {launcher} {components}"));
    fabric.run(line).run().passes().prints(&["exchanged 21 sizes"]);
}

#[test]
fn mpi_on_ucx() {
    for fabric in Fabric::both() {
        mpi(
            &fabric,
            "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any",
        );
    }
}

#[test]
fn mpi_on_libfabric() {
    for fabric in Fabric::both() {
        mpi(
            &fabric,
            "--mca pml cm --mca btl self --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm",
        );
    }
}

/// Debian builds the openib BTL without rdma_cm, which it would need on RoCE.
#[test]
fn mpi_on_verbs() {
    let openib = "--mca pml ob1 --mca btl self,openib --mca btl_openib_allow_ib 1";
    // Open MPI 4.1.4 never initialises a device's `allowed_btls`, and so may not close the device.
    // MPI_Finalize then crashes on any registration that is still in the cache.
    let no_cache = "--mca mpi_leave_pinned 0";
    // Its mpirun reads freed memory when it forwards a rank's warning.
    let no_warning = "--mca btl_openib_warn_no_device_params_found 0";
    mpi(&Fabric::infiniband(), &format!("{openib} {no_cache} {no_warning}"));
}
