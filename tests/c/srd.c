/* One SRD QP sends to itself, through libefa's interface, and reports the order of the completions. */
#include "check.h"
#include <dlfcn.h>
#include <infiniband/efadv.h>

#define MESSAGES 64
#define QKEY 7

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	__typeof__(efadv_create_qp_ex) *create = dlsym(RTLD_DEFAULT, "efadv_create_qp_ex");
	struct efadv_qp_init_attr own = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {MESSAGES, MESSAGES, 1, 1, 0},
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM,
	};
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};
	struct ibv_qp *qp;

	CHECK(create && (qp = create(pd->context, &init, &own, sizeof(own))));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return qp;
}

static void post_all(struct ibv_qp *qp, struct ibv_ah *ah)
{
	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);
	struct ibv_recv_wr receive = {0}, *refused;

	for (int i = 0; i < MESSAGES; i++)
		CHECK(!ibv_post_recv(qp, &receive, &refused));
	ibv_wr_start(extended);
	for (int i = 0; i < MESSAGES; i++) {
		extended->wr_id = i;
		extended->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send_imm(extended, i);
		ibv_wr_set_ud_addr(extended, ah, qp->qp_num, QKEY);
		ibv_wr_set_sge_list(extended, 0, NULL);
	}
	CHECK(!ibv_wr_complete(extended));
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(device_named("sim0"));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 2 * MESSAGES, NULL, NULL, 0);
	struct ibv_ah_attr address = {.is_global = 1, .port_num = 1};
	/* The first of each pair is for sends, and the second for receives. */
	uint64_t seen[2] = {0};
	int count[2] = {0}, misplaced[2] = {0};
	struct ibv_wc wc;

	CHECK(!ibv_query_gid(context, 1, 0, &address.grh.dgid));
	post_all(create_qp(pd, cq), ibv_create_ah(pd, &address));
	while (count[0] + count[1] < 2 * MESSAGES) {
		if (ibv_poll_cq(cq, 1, &wc) != 1)
			continue;
		CHECK(wc.status == IBV_WC_SUCCESS);
		int side = wc.opcode == IBV_WC_RECV;
		int number = side ? wc.imm_data : wc.wr_id;

		seen[side] |= 1ULL << number;
		misplaced[side] += number != count[side]++;
	}
	for (int side = 0; side < 2; side++)
		printf("%s: %d, %s\n", side ? "receives" : "sends", __builtin_popcountll(seen[side]),
		       misplaced[side] ? "out of order" : "in order");
	return 0;
}
