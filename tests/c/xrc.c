/* XRC, which Soft-RoCE lacks.
 *
 *   xrc DEVICE GID_INDEX CASE
 */
#include "ends.h"
#include <errno.h>
#include <fcntl.h>

struct queue {
	struct end end;
	struct ibv_srq *srq;
	uint32_t number;
};

static struct ibv_xrcd *domain_of(int fd)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, O_CREAT };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(context, &attr);

	CHECK(xrcd);
	return xrcd;
}

/* With a protection domain of its own, and one receive. */
static struct queue queue_in(struct ibv_xrcd *xrcd)
{
	struct queue queue = { .end = { .cq = ibv_create_cq(context, 8, NULL, NULL, 0), .bytes = calloc(1, BUFFER) } };
	struct ibv_srq_init_attr_ex attr = {
		.attr = { 4, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = ibv_alloc_pd(context), .xrcd = xrcd, .cq = queue.end.cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_sge sge;
	struct ibv_recv_wr request = { .wr_id = 7, .sg_list = &sge, .num_sge = 1 }, *refused;

	CHECK((queue.srq = ibv_create_srq_ex(context, &attr)) && !ibv_get_srq_num(queue.srq, &queue.number));
	CHECK(queue.end.mr = ibv_reg_mr(attr.pd, queue.end.bytes, BUFFER, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	sge = part(&queue.end, 0, BUFFER);
	EQUAL(ibv_post_srq_recv(queue.srq, &request, &refused), 0);
	return queue;
}

static void open_pair(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };

	more_operations = IBV_QP_EX_WITH_RDMA_READ;
	rights = IBV_ACCESS_REMOTE_READ;
	a = create(IBV_QPT_XRC_SEND, NULL, 8);
	CHECK(b.qp = ibv_create_qp_ex(context, &attr));
	join(&a, &b);
}

static void send_to(struct queue *queue, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = part(&a, 0, length);
	struct ibv_send_wr request = sending(1, &sge, 1, IBV_SEND_SIGNALED);

	request.qp_type.xrc.remote_srqn = queue->number;
	EQUAL(post(&a, request), 0);
	COMPLETES(&a, 1, status);
}

static void read_from(struct queue *through, struct queue *owner, enum ibv_wc_status status)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	ibv_wr_start(qp);
	qp->wr_id = 2;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_read(qp, owner->end.mr->rkey, (uintptr_t)owner->end.bytes);
	ibv_wr_set_xrc_srqn(qp, through->number);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 8);
	EQUAL(ibv_wr_complete(qp), 0);
	COMPLETES(&a, 2, status);
}

static void queues(void)
{
	const int file = fileno(tmpfile());
	struct queue two[] = { queue_in(domain_of(file)), queue_in(domain_of(file)) };

	open_pair(domain_of(file));
	for (int index = 1; index >= 0; index--) {
		memset(a.bytes, 'a' + index, BUFFER);
		send_to(&two[index], 70000, IBV_WC_SUCCESS);
		COMPLETES(&two[index].end, 7, IBV_WC_SUCCESS);
		CHECK(wc.qp_num == b.qp->qp_num && wc.byte_len == 70000 && !memcmp(two[index].end.bytes, a.bytes, 70000));
	}
	read_from(&two[1], &two[1], IBV_WC_SUCCESS);
	EQUAL(a.bytes[7], 'b');
	read_from(&two[0], &two[1], IBV_WC_REM_ACCESS_ERR);
	EQUAL(next_event(), IBV_EVENT_QP_ACCESS_ERR);
}

static void strangers(void)
{
	struct ibv_xrcd *own = domain_of(-1);
	struct queue foreign = queue_in(domain_of(-1)), gone = queue_in(own);

	open_pair(own);
	CHECK(expect_into(&a, 1, NULL, 0) && expect_into(&b, 1, NULL, 0) && post(&b, sending(1, NULL, 0, 0)));
	send_to(&foreign, 8, IBV_WC_REM_INV_REQ_ERR);
	EQUAL(next_event(), IBV_EVENT_QP_REQ_ERR);
	CHECK(!ibv_destroy_qp(b.qp) && ibv_close_xrcd(own) == EBUSY && ibv_destroy_cq(gone.end.cq) == EBUSY);

	open_pair(own);
	send_to(&gone, 8, IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_srq(gone.srq) && !ibv_destroy_cq(gone.end.cq));
	send_to(&gone, 8, IBV_WC_REM_INV_REQ_ERR);
	CHECK(!ibv_destroy_qp(b.qp) && !ibv_close_xrcd(own));
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(queues), CASE(strangers),
	};

	open_device(argc, argv);
	return run_case(cases, COUNT(cases), argv[3]);
}
