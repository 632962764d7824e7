/* Prints what a device says of itself, and what it makes of the requests on which providers differ. */
#include "check.h"
#include <errno.h>
#include <fcntl.h>

static struct ibv_pd *pd;
static struct ibv_cq *cq;

/* The inline space that create and query report, or the errno. */
static void ask(enum ibv_qp_type type, uint32_t bytes)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 5, 5, 1, 1, bytes }, .qp_type = type };
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;

	errno = EBADF;
	if (!(qp = ibv_create_qp(pd, &init))) {
		printf(" %s", errno == EINVAL ? "EINVAL" : errno == EOPNOTSUPP ? "EOPNOTSUPP" : "stale");
		return;
	}
	uint32_t created = init.cap.max_inline_data;

	printf(" %u", created);
	if (ibv_query_qp(qp, &attr, IBV_QP_CAP, &init))
		printf("/?");
	else if (attr.cap.max_inline_data != created)
		printf("/%u", attr.cap.max_inline_data);
	if (bytes == 64)
		printf(" (depth %u)", init.cap.max_send_wr);
}

/* Each is named if its verb works, which must agree with the device's attributes. */
static void try_features(struct ibv_context *context, const struct ibv_device_attr *device)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 5, 5, 1, 1, 0 }, .qp_type = IBV_QPT_UD };
	struct ibv_qp *datagrams = ibv_create_qp(pd, &init);
	struct ibv_mr *mr = ibv_reg_mr(pd, &init, sizeof init, 0);
	const int windows = !!ibv_alloc_mw(pd, IBV_MW_TYPE_2), xrc = !!ibv_open_xrcd(context, &domain);
	const int multicast = datagrams && !ibv_attach_mcast(datagrams, &(union ibv_gid){ { 0xff, 0x0e } }, 0xc001);

	CHECK(mr && windows == !!device->max_mw && multicast == !!device->max_mcast_grp);
	EQUAL(xrc, !!(device->device_cap_flags & IBV_DEVICE_XRC));
	printf(";%s%s%s%s%s", device->atomic_cap ? " atomics" : "", windows ? " windows" : "",
	       ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE) ? "" : " rereg",
	       xrc ? " xrc" : "", multicast ? " multicast" : "");
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(device_named("sim0"));
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	CHECK(context && !ibv_query_device(context, &device) && !ibv_query_port(context, 1, &port));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 8, NULL, NULL, 0)));
	enum ibv_qp_type type = device.max_qp_rd_atom ? IBV_QPT_RC : IBV_QPT_UD;

	printf("link %d, LID %d, flags %d; %d SGEs; inline", port.link_layer, port.lid, port.flags, device.max_sge);
	ask(type, 0);
	ask(type, 64);
	ask(type, 2000);
	printf("; uc");
	ask(IBV_QPT_UC, 0);
	try_features(context, &device);
	return 0;
}
