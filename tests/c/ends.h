/* The two ends of a connection within one process, for the tests of verbs. */
#include "check.h"
#include <poll.h>
#include <unistd.h>

enum { BUFFER = 1 << 20, QKEY = 0x1234, GRH = 40 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_ah_attr here;
/* Soft-RoCE fails the same requests, but some kernels name a few errors otherwise than the specification. */
static int soft_roce;
#define OR_ON_RXE(specified, other) (soft_roce && wc.status == (other) ? (other) : (specified))

struct end {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp_cap cap;
	unsigned char *bytes;
};

static struct end a, b;
/* For the QPs that are made from now on. */
static uint64_t more_operations;
static unsigned rights;
static uint8_t rnr_retry = 7, reads_begun = 1;

static inline struct end create(enum ibv_qp_type type, struct ibv_srq *srq, int entries)
{
	struct end end = { .cq = ibv_create_cq(context, entries, &end, channel, 0), .bytes = calloc(1, BUFFER) };
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end.cq, .recv_cq = end.cq, .srq = srq, .cap = { 7, 7, 3, 3, 64 }, .qp_type = type, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | more_operations,
	};

	CHECK(end.cq && (end.qp = ibv_create_qp_ex(context, &attr)));
	CHECK(end.mr = ibv_reg_mr(pd, end.bytes, BUFFER, IBV_ACCESS_LOCAL_WRITE));
	end.cap = attr.cap;
	return end;
}

static inline int required(struct end *end, enum ibv_qp_state state)
{
	const int ud = end->qp->qp_type == IBV_QPT_UD, rc = !ud && end->qp->qp_type != IBV_QPT_UC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR)
		return (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS)
		return IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	return 0;
}

static inline int move(struct end *end, struct end *peer, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = {
		.qp_state = state, .path_mtu = IBV_MTU_1024, .qkey = QKEY, .rq_psn = 0xfffffe, .sq_psn = 0xfffffe,
		.dest_qp_num = peer->qp->qp_num, .ah_attr = here, .max_rd_atomic = reads_begun, .max_dest_rd_atomic = 1,
		.min_rnr_timer = 12, .port_num = 1, .timeout = 14, .retry_cnt = 7, .rnr_retry = rnr_retry,
		.qp_access_flags = rights,
	};

	return ibv_modify_qp(end->qp, &attr, mask | IBV_QP_STATE);
}

static inline void join(struct end *one, struct end *other)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		CHECK(!move(one, other, state, required(one, state)) && !move(other, one, state, required(other, state)));
}

static inline void pair(enum ibv_qp_type type)
{
	a = create(type, NULL, 64);
	b = create(type, NULL, 64);
	join(&a, &b);
}

static inline enum ibv_qp_state state_of(struct end *end)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	EQUAL(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

static inline struct ibv_sge part(struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->bytes + offset, length, end->mr->lkey };
}

static inline int expect_into(struct end *end, uint64_t id, struct ibv_sge *list, int count)
{
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = list, .num_sge = count }, *refused;

	return end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &request, &refused) : ibv_post_recv(end->qp, &request, &refused);
}

static inline int expect(struct end *end, uint64_t id, uint32_t length)
{
	struct ibv_sge sge = part(end, 0, length);

	return expect_into(end, id, &sge, 1);
}

static inline struct ibv_send_wr sending(uint64_t id, struct ibv_sge *list, int count, unsigned flags)
{
	return (struct ibv_send_wr){ .wr_id = id, .sg_list = list, .num_sge = count, .opcode = IBV_WR_SEND, .send_flags = flags };
}

static inline int post(struct end *end, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;

	return ibv_post_send(end->qp, &request, &refused);
}

static inline int say(struct end *end, uint64_t id, uint32_t length, unsigned flags)
{
	struct ibv_sge sge = part(end, 0, length);

	return post(end, sending(id, &sge, 1, flags));
}

static inline int arrives(struct end *end, struct ibv_wc *wc, int millis)
{
	while (!ibv_poll_cq(end->cq, 1, wc))
		if (millis-- <= 0 || usleep(1000))
			return 0;
	return 1;
}

#define COMPLETES(end, id, expected) (CHECK(arrives(end, &wc, 10000)), EQUAL(wc.wr_id, id), EQUAL(wc.status, expected))
#define SILENT(end) CHECK(!arrives(end, &wc, 100))
static struct ibv_wc wc;

static inline int readable(int fd, int millis)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, millis) == 1;
}

static inline enum ibv_event_type next_event(void)
{
	struct ibv_async_event event;

	CHECK(readable(context->async_fd, 10000) && !ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}

static inline void open_device(int argc, char **argv)
{
	struct ibv_port_attr port;

	CHECK(argc == 4 && (context = ibv_open_device(device_named(argv[1]))) && !ibv_query_port(context, 1, &port));
	CHECK((pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
	soft_roce = !strncmp(argv[1], "rxe", 3);
	here = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1, .is_global = atoi(argv[2]) >= 0 };
	here.grh = (struct ibv_global_route){ .sgid_index = (uint8_t)atoi(argv[2]), .hop_limit = 64 };
	CHECK(!here.is_global || !ibv_query_gid(context, 1, atoi(argv[2]), &here.grh.dgid));
}
