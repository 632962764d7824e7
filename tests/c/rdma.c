/* What a device must do about RDMA writes, reads and atomics. Every device gets the same cases.
 *
 *   rdma DEVICE GID_INDEX CASE
 */
#include "ends.h"
#include <errno.h>
#include <sched.h>

enum {
	WRITE = IBV_ACCESS_REMOTE_WRITE,
	READ = IBV_ACCESS_REMOTE_READ,
	ATOMIC = IBV_ACCESS_REMOTE_ATOMIC,
	ALL = WRITE | READ | ATOMIC,
};

/* All of b's bytes, as a may reach them. */
static struct ibv_mr *exposed;
static uint64_t also;

static void open_pair(enum ibv_qp_type type, int qp_rights, int region_rights)
{
	more_operations = also | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_RC)
		more_operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	rights = qp_rights;
	pair(type);
	CHECK(exposed = ibv_reg_mr(pd, b.bytes, BUFFER, IBV_ACCESS_LOCAL_WRITE | region_rights));
}

static struct ibv_send_wr aimed(enum ibv_wr_opcode opcode, uint64_t id, struct ibv_sge *list, int count, size_t offset)
{
	struct ibv_send_wr request = sending(id, list, count, IBV_SEND_SIGNALED);

	request.opcode = opcode;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = (uintptr_t)b.bytes + offset;
		request.wr.atomic.rkey = exposed->rkey;
		request.wr.atomic.compare_add = 1;
	} else {
		request.wr.rdma.remote_addr = (uintptr_t)b.bytes + offset;
		request.wr.rdma.rkey = exposed->rkey;
	}
	return request;
}

static void scribble(unsigned char *bytes, unsigned seed)
{
	for (size_t index = 0; index < BUFFER; index++)
		bytes[index] = (unsigned char)((index + seed) % 251 + 1);
}

static const uint32_t lengths[] = { 1, 8, 68, 69, 1025, 32768, 32769, 70001 };

static void writing(void)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		open_pair(type, WRITE, WRITE);
		scribble(a.bytes, type);
		for (size_t index = 0; index < COUNT(lengths); index++) {
			const uint32_t length = lengths[index], head = length / 3;
			struct ibv_sge list[] = { part(&a, 0, length - head), part(&a, 100000, head) };

			/* A message after it shows that it has arrived, on UC too. */
			CHECK(!post(&a, aimed(IBV_WR_RDMA_WRITE, 1, list, head ? 2 : 1, 101)));
			COMPLETES(&a, 1, IBV_WC_SUCCESS);
			EQUAL(wc.opcode, IBV_WC_RDMA_WRITE);
			CHECK(!expect(&b, 2, 1) && !say(&a, 3, 1, 0));
			COMPLETES(&b, 2, IBV_WC_SUCCESS);
			CHECK(!memcmp(b.bytes + 101, a.bytes, length - head) && !b.bytes[100] && !b.bytes[101 + length]);
			CHECK(!memcmp(b.bytes + 101 + length - head, a.bytes + 100000, head));
		}
	}
}

static void with_immediate(void)
{
	struct ibv_sge sge;
	struct ibv_send_wr request;

	open_pair(IBV_QPT_RC, WRITE, WRITE);
	scribble(a.bytes, 0);
	sge = part(&a, 0, 70001);
	request = aimed(IBV_WR_RDMA_WRITE_WITH_IMM, 1, &sge, 1, 64);
	request.imm_data = 0x01020304;
	/* It waits for a receive, and leaves that one's memory alone. */
	EQUAL(post(&a, request), 0);
	SILENT(&a);
	EQUAL(expect(&b, 2, 8), 0);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == 0x01020304);
	CHECK(wc.byte_len == 70001 && !b.bytes[0] && !memcmp(b.bytes + 64, a.bytes, 70001));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);

	/* With no bytes, neither the key nor the address counts. */
	request.num_sge = 0;
	request.wr.rdma.rkey = 0;
	request.wr.rdma.remote_addr = 0;
	CHECK(!expect_into(&b, 3, NULL, 0) && !post(&a, request));
	COMPLETES(&b, 3, IBV_WC_SUCCESS);
	EQUAL(wc.byte_len, 0);
	COMPLETES(&a, 1, IBV_WC_SUCCESS);

	sge = (struct ibv_sge){ (uintptr_t)"inline", 7, 0 };
	request = aimed(IBV_WR_RDMA_WRITE, 4, &sge, 1, 0);
	request.send_flags |= IBV_SEND_INLINE;
	EQUAL(post(&a, request), 0);
	COMPLETES(&a, 4, IBV_WC_SUCCESS);
	CHECK(!strcmp((char *)b.bytes, "inline"));
	SILENT(&b);
}

static void denied_immediate(void)
{
	struct ibv_sge sge;

	open_pair(IBV_QPT_RC, WRITE, READ);
	sge = part(&a, 0, 8);
	CHECK(!expect(&b, 2, 8) && !expect(&b, 3, 8) && !post(&a, aimed(IBV_WR_RDMA_WRITE_WITH_IMM, 1, &sge, 1, 0)));
	COMPLETES(&a, 1, IBV_WC_REM_ACCESS_ERR);
	COMPLETES(&b, 2, OR_ON_RXE(IBV_WC_LOC_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR));
	COMPLETES(&b, 3, IBV_WC_WR_FLUSH_ERR);
}

static void reading(void)
{
	open_pair(IBV_QPT_RC, READ, READ);
	for (size_t index = 0; index <= COUNT(lengths); index++) {
		const uint32_t length = index < COUNT(lengths) ? lengths[index] : 600000, head = length / 3;
		struct ibv_sge list[] = { part(&a, 0, length - head), part(&a, 500000, head) };

		scribble(b.bytes, length);
		EQUAL(post(&a, aimed(IBV_WR_RDMA_READ, 1, list, head ? 2 : 1, 101)), 0);
		COMPLETES(&a, 1, IBV_WC_SUCCESS);
		CHECK(wc.opcode == IBV_WC_RDMA_READ && wc.byte_len == length && !a.bytes[length - head]);
		CHECK(!memcmp(a.bytes, b.bytes + 101, length - head) && !memcmp(a.bytes + 500000, b.bytes + 101 + length - head, head));
	}
	/* More than may be outstanding wait their turn. */
	for (uint64_t id = 0; id < 6; id++)
		EQUAL(post(&a, aimed(IBV_WR_RDMA_READ, id, (struct ibv_sge[]){ part(&a, id, 1) }, 1, 5 - id)), 0);
	for (uint64_t id = 0; id < 6; id++) {
		COMPLETES(&a, id, IBV_WC_SUCCESS);
		EQUAL(a.bytes[id], b.bytes[5 - id]);
	}
	SILENT(&b);
}

static uint64_t atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct ibv_sge sge = part(&a, 8, 8);
	struct ibv_send_wr request = aimed(opcode, 1, &sge, 1, 16);

	request.wr.atomic.compare_add = compare_add;
	request.wr.atomic.swap = swap;
	EQUAL(post(&a, request), 0);
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	EQUAL(wc.opcode, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	return ((uint64_t *)a.bytes)[1];
}

static void atomics(void)
{
	struct ibv_device_attr device;
	uint64_t *word;

	CHECK(!ibv_query_device(context, &device) && device.atomic_cap != IBV_ATOMIC_NONE);
	open_pair(IBV_QPT_RC, ATOMIC, ATOMIC);
	word = (uint64_t *)b.bytes + 2;
	*word = 0xffffffff;
	CHECK(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 9) == 0xffffffff && *word == 0x100000001);
	CHECK(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 7) == 0x100000001 && *word == 0x100000001);
	CHECK(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000001, 7) == 0x100000001 && *word == 7);
	CHECK(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, (uint64_t)-8, 0) == 7 && *word == (uint64_t)-1 && !word[-1] && !word[1]);
}

/* A fenced send carries what the read before it has brought. */
static void fencing(void)
{
	struct ibv_sge sge;
	struct ibv_send_wr read, send, *refused;

	open_pair(IBV_QPT_RC, READ, READ);
	strcpy((char *)b.bytes + 4096, "fetched");
	sge = part(&a, 0, 8);
	read = aimed(IBV_WR_RDMA_READ, 1, &sge, 1, 4096);
	send = sending(2, &sge, 1, IBV_SEND_FENCE);
	read.next = &send;
	CHECK(!expect(&b, 3, 8) && !ibv_post_send(a.qp, &read, &refused));
	COMPLETES(&b, 3, IBV_WC_SUCCESS);
	CHECK(!strcmp((char *)b.bytes, "fetched"));
}

static void new_api(void)
{
	struct ibv_qp_ex *qp;
	uint64_t *near, far;

	open_pair(IBV_QPT_RC, ALL, ALL);
	near = (uint64_t *)a.bytes;
	far = (uintptr_t)b.bytes + 64;
	near[0] = 40;
	EQUAL(expect(&b, 9, 8), 0);
	ibv_wr_start(qp = ibv_qp_to_qp_ex(a.qp));
	qp->wr_flags = IBV_SEND_SIGNALED;
	for (qp->wr_id = 0; qp->wr_id < 5; qp->wr_id++) {
		if (qp->wr_id == 0)
			ibv_wr_rdma_write(qp, exposed->rkey, far);
		else if (qp->wr_id == 1)
			ibv_wr_atomic_fetch_add(qp, exposed->rkey, far, 2);
		else if (qp->wr_id == 2)
			ibv_wr_atomic_cmp_swp(qp, exposed->rkey, far, 42, 77);
		else if (qp->wr_id == 3)
			ibv_wr_rdma_read(qp, exposed->rkey, far);
		else
			ibv_wr_rdma_write_imm(qp, exposed->rkey, far + 8, 5);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)&near[qp->wr_id % 4], 8);
	}
	EQUAL(ibv_wr_complete(qp), 0);
	for (uint64_t id = 0; id < 5; id++)
		COMPLETES(&a, id, IBV_WC_SUCCESS);
	COMPLETES(&b, 9, IBV_WC_SUCCESS);
	CHECK(near[1] == 40 && near[2] == 42 && near[3] == 77 && wc.imm_data == 5 && ((uint64_t *)b.bytes)[9] == 40);
}

/* The request fails so, its target's QP goes into error, and no byte there has changed. */
static void is_refused(struct ibv_send_wr request, enum ibv_wc_status status)
{
	memset(a.bytes, 1, BUFFER);
	EQUAL(post(&a, request), 0);
	COMPLETES(&a, 1, status);
	CHECK(state_of(&a) == IBV_QPS_ERR && state_of(&b) == IBV_QPS_ERR && !memchr(b.bytes, 1, BUFFER) && a.bytes[0] == 1);
	/* Soft-RoCE tells its target nothing. */
	if (!soft_roce)
		EQUAL(next_event(), status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

static void protection(void)
{
	static const struct { enum ibv_wr_opcode opcode; int right; uint32_t longest; } all[] = {
		{ IBV_WR_RDMA_WRITE, WRITE, 70000 },
		{ IBV_WR_RDMA_READ, READ, 70000 },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, ATOMIC, 8 },
	};

	for (size_t index = 0; index < COUNT(all); index++) {
		for (int flaw = 0; flaw < 6; flaw++) {
			const int right = all[index].right;
			const size_t offset = flaw == 2 ? BUFFER - all[index].longest + 8 : flaw == 3 ? (size_t)-8 : 0;
			struct ibv_send_wr request;
			struct ibv_sge sge;

			open_pair(IBV_QPT_RC, flaw == 0 ? ALL & ~right : ALL, flaw == 1 ? ALL & ~right : ALL);
			if (flaw == 4)
				CHECK(exposed = ibv_reg_mr(ibv_alloc_pd(context), b.bytes, BUFFER, IBV_ACCESS_LOCAL_WRITE | ALL));
			sge = part(&a, 0, all[index].longest);
			request = aimed(all[index].opcode, 1, &sge, 1, offset);
			CHECK(flaw != 5 || !ibv_dereg_mr(exposed));
			is_refused(request, flaw == 0 ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR);
		}
	}
}

static void local_protection(void)
{
	struct ibv_sge sge;

	open_pair(IBV_QPT_RC, ALL, ALL);
	CHECK(a.mr = ibv_reg_mr(pd, a.bytes, BUFFER, 0));
	b.bytes[0] = 1;
	sge = part(&a, 0, 8);
	EQUAL(post(&a, aimed(IBV_WR_RDMA_READ, 1, &sge, 1, 0)), 0);
	COMPLETES(&a, 1, IBV_WC_LOC_PROT_ERR);
	CHECK(!a.bytes[0] && state_of(&b) == IBV_QPS_RTS);
}

/* Soft-RoCE refuses some of these when they are posted, and lets others pass. */
static void strictness(void)
{
	struct ibv_sge sge;
	struct ibv_send_wr first, second, *refused;

	open_pair(IBV_QPT_RC, ALL, ALL);
	sge = part(&a, 0, 8);
	is_refused(aimed(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &sge, 1, 4), IBV_WC_REM_INV_REQ_ERR);

	open_pair(IBV_QPT_RC, ALL, ALL);
	sge = part(&a, 0, 4);
	first = aimed(IBV_WR_RDMA_READ, 1, &sge, 1, 0);
	first.send_flags |= IBV_SEND_INLINE;
	CHECK(post(&a, first) == EINVAL && !post(&a, aimed(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &sge, 1, 0)));
	COMPLETES(&a, 1, IBV_WC_LOC_LEN_ERR);

	reads_begun = 2;
	open_pair(IBV_QPT_RC, ALL, ALL);
	sge = part(&a, 0, 8);
	first = aimed(IBV_WR_RDMA_READ, 1, &sge, 1, 0);
	second = aimed(IBV_WR_RDMA_READ, 2, &sge, 1, 0);
	first.next = &second;
	EQUAL(ibv_post_send(a.qp, &first, &refused), 0);
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	COMPLETES(&a, 2, IBV_WC_REM_INV_REQ_ERR);
	EQUAL(next_event(), IBV_EVENT_QP_REQ_ERR);

	/* UC drops all of a bad write, and goes on. */
	open_pair(IBV_QPT_UC, WRITE, WRITE);
	EQUAL(post(&a, aimed(IBV_WR_RDMA_READ, 1, &sge, 1, 0)), EINVAL);
	memset(a.bytes, 1, BUFFER);
	sge = part(&a, 0, 70000);
	CHECK(!post(&a, aimed(IBV_WR_RDMA_WRITE, 1, &sge, 1, (size_t)-8)) && !expect(&b, 2, 8) && !say(&a, 3, 0, 0));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	CHECK(!memchr(b.bytes, 1, BUFFER));
}

static void atomic_write(void)
{
	enum { WITH_IT = 1 << 12, COMPLETED = 9 };
	const uint64_t word = 0x0102030405060708;
	struct ibv_qp_ex *qp;
	/* Older headers end before this entry. */
	void (**entry)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *);

	also = WITH_IT;
	open_pair(IBV_QPT_RC, WRITE, WRITE);
	for (size_t offset = 16; offset <= 20; offset += 4) {
		ibv_wr_start(qp = ibv_qp_to_qp_ex(a.qp));
		qp->wr_flags = IBV_SEND_SIGNALED;
		qp->wr_id = 1;
		entry = (void *)(&qp->wr_abort + 1);
		(*entry)(qp, exposed->rkey, (uintptr_t)b.bytes + offset, &word);
		EQUAL(ibv_wr_complete(qp), 0);
		COMPLETES(&a, 1, offset == 16 ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
		CHECK(((uint64_t *)b.bytes)[2] == word && (wc.status || (int)wc.opcode == COMPLETED));
	}
}

/* The target makes no call, and whenever the last byte is new, so is the rest. */
static void watching(void)
{
	enum { LENGTH = 100001 };

	open_pair(IBV_QPT_RC, WRITE, WRITE);
	for (unsigned char round = 1; round < 40; round++) {
		struct ibv_sge sge = part(&a, 0, LENGTH);

		memset(a.bytes, round, LENGTH);
		EQUAL(post(&a, aimed(IBV_WR_RDMA_WRITE, round, &sge, 1, 0)), 0);
		while (__atomic_load_n(&b.bytes[LENGTH - 1], __ATOMIC_ACQUIRE) != round)
			sched_yield();
		/* Soft-RoCE copies a packet in any order. */
		CHECK(!memcmp(a.bytes, b.bytes, soft_roce ? LENGTH / 1024 * 1024 : LENGTH));
		COMPLETES(&a, round, IBV_WC_SUCCESS);
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(writing), CASE(with_immediate), CASE(reading), CASE(atomics), CASE(fencing), CASE(new_api),
		CASE(protection), CASE(local_protection), CASE(strictness), CASE(watching), CASE(atomic_write), CASE(denied_immediate),
	};

	open_device(argc, argv);
	return run_case(cases, COUNT(cases), argv[3]);
}
