/* What a device must do about memory windows and re-registration. Every device gets the same cases.
 *
 *   keys DEVICE GID_INDEX CASE
 */
#include "ends.h"
#include <errno.h>

enum { LOCAL = IBV_ACCESS_LOCAL_WRITE, WRITE = IBV_ACCESS_REMOTE_WRITE, START = 4096, LENGTH = 100 };

static struct ibv_mw *window;
static struct ibv_mw_bind_info lent;

/* A window on a part of b's bytes, to which the region itself gives no right. */
static void open_pair(enum ibv_mw_type type)
{
	more_operations = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;
	rights = WRITE;
	pair(IBV_QPT_RC);
	lent = (struct ibv_mw_bind_info){
		ibv_reg_mr(pd, b.bytes, BUFFER, LOCAL | IBV_ACCESS_MW_BIND), (uintptr_t)b.bytes + START, LENGTH, WRITE,
	};
	CHECK(lent.mr && (window = ibv_alloc_mw(pd, type)));
}

/* Returns whether a's write of 8 bytes has landed at that offset. If not, both QPs are in error. */
static int lands(uint32_t key, size_t offset)
{
	struct ibv_sge sge = part(&a, 0, 8);
	struct ibv_send_wr request = sending(9, &sge, 1, IBV_SEND_SIGNALED);

	a.bytes[0]++;
	request.opcode = IBV_WR_RDMA_WRITE;
	request.wr.rdma.rkey = key;
	request.wr.rdma.remote_addr = (uintptr_t)b.bytes + offset;
	CHECK(!post(&a, request) && arrives(&a, &wc, 10000));
	EQUAL(wc.status, b.bytes[offset] == a.bytes[0] ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	return !wc.status;
}

/* Returns the new key. */
static uint32_t bind(int new_api, enum ibv_wc_status expected)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(b.qp);
	struct ibv_send_wr request = { .wr_id = 1, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED };
	const uint32_t key = ibv_inc_rkey(window->rkey);

	if (window->type == IBV_MW_TYPE_1) {
		CHECK(!ibv_bind_mw(b.qp, window, &(struct ibv_mw_bind){ 1, IBV_SEND_SIGNALED, lent }) && window->rkey == key);
	} else if (new_api) {
		ibv_wr_start(qp);
		qp->wr_id = 1;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_bind_mw(qp, window, key, &lent);
		EQUAL(ibv_wr_complete(qp), 0);
	} else {
		request.bind_mw.mw = window;
		request.bind_mw.rkey = key;
		request.bind_mw.bind_info = lent;
		EQUAL(post(&b, request), 0);
	}
	COMPLETES(&b, 1, expected ? OR_ON_RXE(expected, IBV_WC_WR_FLUSH_ERR) : expected);
	CHECK(expected || wc.opcode == IBV_WC_BIND_MW);
	return window->rkey = key;
}

static void windows(void)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		for (int flaw = 0; flaw < 5; flaw++) {
			uint32_t old, key;

			open_pair(type);
			old = window->rkey;
			key = bind(flaw & 1, IBV_WC_SUCCESS);
			CHECK(lands(key, START) && lands(key, START + LENGTH - 8));
			CHECK(flaw != 4 || !ibv_dealloc_mw(window));
			/* Soft-RoCE checks only the region's bounds. */
			if (soft_roce && (flaw == 2 || flaw == 3))
				continue;
			CHECK(!lands(flaw == 0 ? old : flaw == 1 ? lent.mr->rkey : key, START + (flaw == 2 ? -1 : flaw == 3 ? LENGTH - 7 : 0)));
		}
	}
	CHECK(!ibv_alloc_mw(pd, 3));
}

static void rebinding(void)
{
	for (int length = 0; length <= LENGTH; length += LENGTH) {
		open_pair(IBV_MW_TYPE_1);
		const uint32_t first = bind(0, IBV_WC_SUCCESS);

		lent.length = length;
		const uint32_t second = bind(0, IBV_WC_SUCCESS);

		CHECK(length ? lands(second, START) && !lands(first, START) : !lands(second, START));
	}
}

static void bad_bindings(void)
{
	for (int flaw = 0; flaw < 4; flaw++) {
		open_pair(IBV_MW_TYPE_2);
		if (flaw == 0)
			lent.length = BUFFER;
		else if (flaw == 1)
			lent.mr = b.mr;
		else if (flaw == 2)
			CHECK(lent.mr = ibv_reg_mr(pd, b.bytes, BUFFER, IBV_ACCESS_MW_BIND));
		else
			bind(0, IBV_WC_SUCCESS);
		bind(0, IBV_WC_MW_BIND_ERR);
	}
}

static void stranger_invalidates(void)
{
	struct ibv_send_wr request = sending(2, NULL, 0, IBV_SEND_SIGNALED);

	open_pair(IBV_MW_TYPE_2);
	request.opcode = IBV_WR_SEND_WITH_INV;
	request.invalidate_rkey = bind(0, IBV_WC_SUCCESS);
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 3, 8) && !post(&a, request));
	COMPLETES(&a, 2, IBV_WC_REM_ACCESS_ERR);
}

static void invalidation(void)
{
	for (int way = 0; way < 4; way++) {
		const int remote = way & 1;
		struct end *from = remote ? &a : &b;
		struct ibv_send_wr request = sending(2, NULL, 0, IBV_SEND_SIGNALED);
		struct ibv_qp_ex *qp;

		open_pair(IBV_MW_TYPE_2);
		request.opcode = remote ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV;
		request.invalidate_rkey = bind(0, IBV_WC_SUCCESS);
		CHECK(lands(window->rkey, START) && (!remote || !expect(&b, 3, 8)));
		if (way & 2) {
			ibv_wr_start(qp = ibv_qp_to_qp_ex(from->qp));
			qp->wr_id = 2;
			qp->wr_flags = IBV_SEND_SIGNALED;
			(remote ? ibv_wr_send_inv : ibv_wr_local_inv)(qp, window->rkey);
			ibv_wr_set_sge(qp, from->mr->lkey, (uintptr_t)from->bytes, remote);
			EQUAL(ibv_wr_complete(qp), 0);
		} else {
			EQUAL(post(from, request), 0);
		}
		COMPLETES(from, 2, IBV_WC_SUCCESS);
		EQUAL(wc.opcode, remote ? IBV_WC_SEND : IBV_WC_LOCAL_INV);
		if (remote) {
			COMPLETES(&b, 3, IBV_WC_SUCCESS);
			/* Soft-RoCE gives the kernel's own value for the flag. */
			EQUAL(wc.wc_flags & ~IBV_WC_GRH, soft_roce ? 4 : IBV_WC_WITH_INV);
			EQUAL(wc.invalidated_rkey, window->rkey);
		}
		CHECK(way & 2 ? lands(bind(0, IBV_WC_SUCCESS), START) : !lands(window->rkey, START));
	}
}

/* The rest are for sim0 alone: Soft-RoCE cannot re-register, and is laxer. */
static void reregistration(void)
{
	for (int change = 0; change < 2; change++) {
		struct ibv_pd *other = ibv_alloc_pd(context);

		open_pair(IBV_MW_TYPE_1);
		CHECK(!ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, LOCAL | WRITE) && lands(b.mr->rkey, 0));
		if (change)
			CHECK(!ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0) && b.mr->pd == other);
		else
			CHECK(!ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, LOCAL));
		CHECK(!lands(b.mr->rkey, 0));
	}
}

static void strictness(void)
{
	struct ibv_send_wr request = sending(2, NULL, 0, 0);
	struct end first_a, first_b;

	open_pair(IBV_MW_TYPE_2);
	CHECK(!ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL, b.bytes + 8, 8, LOCAL | WRITE));
	CHECK(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, WRITE) == IBV_REREG_MR_ERR_INPUT);
	CHECK(b.mr->length == 8 && lands(b.mr->rkey, 8) && !lands(b.mr->rkey, 0));

	/* A bound window holds its region, and serves only its own QP. */
	open_pair(IBV_MW_TYPE_2);
	bind(0, IBV_WC_SUCCESS);
	EQUAL(ibv_dereg_mr(lent.mr), EBUSY);
	first_a = a, first_b = b;
	pair(IBV_QPT_RC);
	b.bytes = first_b.bytes;
	CHECK(!lands(window->rkey, START));

	/* A region's key cannot be invalidated. */
	request.opcode = IBV_WR_SEND_WITH_INV;
	request.invalidate_rkey = lent.mr->rkey;
	CHECK(!expect(&first_b, 3, 8) && !post(&first_a, request));
	COMPLETES(&first_a, 2, IBV_WC_REM_ACCESS_ERR);
	COMPLETES(&first_b, 3, IBV_WC_LOC_ACCESS_ERR);
	CHECK(!ibv_dealloc_mw(window) && !ibv_dereg_mr(lent.mr));
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(windows), CASE(rebinding), CASE(bad_bindings), CASE(invalidation),
		CASE(stranger_invalidates), CASE(reregistration),
		CASE(strictness),
	};

	open_device(argc, argv);
	return run_case(cases, COUNT(cases), argv[3]);
}
