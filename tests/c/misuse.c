/* What would crash or hang a program on a real device, and is only an error on sim0.
 *
 *   misuse DEVICE GID_INDEX CASE
 */
#include "ends.h"
#include <errno.h>
#include <pthread.h>
#include <sys/wait.h>

static void all_refuse(void *bad)
{
	struct ibv_qp_init_attr init = { .send_cq = bad, .recv_cq = bad, .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_device_attr device;
	union ibv_gid gid;

	CHECK(!ibv_open_device(bad) && !ibv_alloc_pd(bad) && !ibv_create_comp_channel(bad));
	CHECK(!ibv_create_cq(bad, 1, NULL, NULL, 0) && !ibv_reg_mr(bad, &gid, 1, 0) && !ibv_create_ah(bad, &here));
	CHECK(!ibv_create_qp(pd, &init) && !ibv_create_qp(bad, &init) && errno == EINVAL && !ibv_qp_to_qp_ex(bad));
	CHECK(ibv_query_device(bad, &device) == EINVAL && ibv_query_gid(bad, 1, 0, &gid) == -1);
	CHECK(ibv_modify_qp(bad, &attr, IBV_QP_STATE) == EINVAL && ibv_query_qp(bad, &attr, 0, &init) == EINVAL);
	CHECK(ibv_resize_cq(bad, 1) == EINVAL && ibv_destroy_cq(bad) == EINVAL && ibv_destroy_qp(bad) == EINVAL);
	CHECK(ibv_destroy_srq(bad) == EINVAL && ibv_dereg_mr(bad) == EINVAL && ibv_dealloc_pd(bad) == EINVAL);
	CHECK(ibv_destroy_comp_channel(bad) == EINVAL && ibv_close_device(bad) == -1);
	ibv_ack_cq_events(bad, 1);
}

static void bad_handles(void)
{
	struct ibv_ah *ah = ibv_create_ah(pd, &here);
	struct ibv_send_wr request = sending(1, NULL, 0, 0);

	pair(IBV_QPT_UD);
	all_refuse(NULL);
	all_refuse((void *)8);
	all_refuse(ah);
	CHECK(!ibv_create_qp(pd, NULL) && ibv_modify_qp(a.qp, NULL, 0) == EINVAL && ibv_query_device(context, NULL) == EINVAL);

	request.wr.ud.ah = ah;
	CHECK(!post(&a, request) && !ibv_destroy_ah(ah) && post(&a, request) == EINVAL && ibv_destroy_ah(ah) == EINVAL);
	EQUAL(ibv_destroy_qp(b.qp), 0);
	for (int others = 0; others < 1000; others++)
		CHECK(!ibv_dereg_mr(ibv_reg_mr(pd, a.bytes, 1, 0)) && memset(malloc(others), 0xff, others));
	CHECK(expect(&b, 1, 8) == EINVAL && say(&b, 1, 8, 0) == EINVAL);
	CHECK(!ibv_destroy_cq(b.cq) && ibv_poll_cq(b.cq, 1, &wc) < 0 && ibv_req_notify_cq(b.cq, 0) == EINVAL);
	all_refuse(b.qp);
	all_refuse(b.cq);
}

static void unpaired_calls(void)
{
	struct ibv_qp_ex *qp;

	pair(IBV_QPT_RC);
	ibv_wr_send(qp = ibv_qp_to_qp_ex(a.qp));
	EQUAL(ibv_wr_complete(qp), EINVAL);
	ibv_wr_start(qp);
	ibv_wr_start(qp);
	ibv_wr_set_sge(qp, 0, 0, 0);
	EQUAL(ibv_wr_complete(qp), EINVAL);
}

static void limits(void)
{
	struct ibv_device_attr device;
	struct ibv_ah *ah, *last = NULL;
	int count = 1;

	CHECK(!ibv_query_device(context, &device) && !ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0));
	while (count <= device.max_pd && ibv_alloc_pd(context))
		count++;
	CHECK(count == device.max_pd && errno == ENOMEM);
	for (count = 0; count <= device.max_ah && (ah = ibv_create_ah(pd, &here)); count++)
		last = ah;
	CHECK(count == device.max_ah && errno == ENOMEM && !ibv_destroy_ah(last) && ibv_create_ah(pd, &here));

	a = create(IBV_QPT_RC, NULL, device.max_cqe);
	reads_begun = (uint8_t)(device.max_qp_init_rd_atom + 1);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		EQUAL(move(&a, &a, state, required(&a, state)), state == IBV_QPS_RTS ? EINVAL : 0);
}

static void lacking(void)
{
	struct ibv_send_wr request = sending(1, NULL, 0, 0);
	struct ibv_qp_ex *qp;

	pair(IBV_QPT_RC);
	for (int twice = 0; twice < 2; twice++) {
		request.opcode = IBV_WR_TSO;
		EQUAL(post(&a, request), EOPNOTSUPP);
		ibv_wr_start(qp = ibv_qp_to_qp_ex(a.qp));
		ibv_wr_send_tso(qp, NULL, 0, 0);
		EQUAL(ibv_wr_complete(qp), EOPNOTSUPP);
		CHECK(!ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_RAW_PACKET }) && errno == EOPNOTSUPP);
		CHECK(!ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }) && errno == EOPNOTSUPP);
		CHECK(!ibv_import_pd(context, 0) && errno == EOPNOTSUPP);
	}
}

static void *keep_busy(void *unused)
{
	for (struct ibv_wc own; !ibv_dealloc_pd(ibv_alloc_pd(context));)
		ibv_poll_cq(b.cq, 0, &own);
	return unused;
}

/* Each child is forked while another thread takes the device's locks. */
static void forking(void)
{
	pthread_t busy;
	int status;

	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 8) && !pthread_create(&busy, NULL, keep_busy, NULL));
	for (int child = 0; child < 30; child++) {
		if (!fork()) {
			struct ibv_context *own = child % 2 ? context : ibv_open_device(context->device);

			CHECK(say(&a, 7, 8, 0) == EINVAL && ibv_poll_cq(b.cq, 1, &wc) < 0 && ibv_destroy_qp(b.qp) == EINVAL);
			CHECK(own && ibv_alloc_pd(own) && !ibv_close_device(own) && (own == context || !ibv_close_device(context)));
			_exit(0);
		}
		CHECK(wait(&status) > 0 && !status);
	}
	SILENT(&b);
	EQUAL(say(&a, 2, 8, IBV_SEND_SIGNALED), 0);
	COMPLETES(&a, 2, IBV_WC_SUCCESS);
	COMPLETES(&b, 1, IBV_WC_SUCCESS);
}

/* The first post opens a file. */
static void *post_cancelled(void *unused)
{
	CHECK(!pthread_cancel(pthread_self()) && !say(&a, 2, 8, IBV_SEND_SIGNALED));
	pthread_testcancel();
	return unused;
}

static void cancelling(void)
{
	pthread_t thread;

	alarm(30);
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 8) && !pthread_create(&thread, NULL, post_cancelled, NULL) && !pthread_join(thread, NULL));
	COMPLETES(&a, 2, IBV_WC_SUCCESS);
}

/* The peer is not reaped, and its own child lives on. */
static void zombie_peer(void)
{
	struct ibv_qp peer;
	int numbers[2], lifeline[2];

	CHECK(!pipe(numbers) && !pipe(lifeline));
	if (!fork()) {
		CHECK(context = ibv_open_device(context->device));
		channel = NULL, pd = ibv_alloc_pd(context), b = create(IBV_QPT_RC, NULL, 8);
		if (!fork() && write(numbers[1], &b.qp->qp_num, 4) == 4 && !close(lifeline[1]))
			_exit((int)read(lifeline[0], &peer, 1));
		_exit(0);
	}
	a = create(IBV_QPT_RC, NULL, 8), b.qp = &peer;
	CHECK(read(numbers[0], &peer.qp_num, 4) == 4 && !waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		EQUAL(move(&a, &b, state, required(&a, state)), 0);
	EQUAL(say(&a, 1, 8, 0), 0);
	COMPLETES(&a, 1, IBV_WC_RETRY_EXC_ERR);
}

static void never_closing(void)
{
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 400) && !say(&a, 2, 400, IBV_SEND_SIGNALED));
	while (!ibv_poll_cq(a.cq, 1, &wc))
		;
}

static void device_words(void)
{
	struct ibv_dm *dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 11 });
	char bytes[11];

	CHECK(dm && !ibv_memcpy_to_dm(dm, 0, "0123456789", 11) && !ibv_memcpy_from_dm(bytes, dm, 8, 3) && !strcmp(bytes, "89"));
	CHECK(ibv_memcpy_to_dm(dm, 1, bytes, 4) == EINVAL && ibv_memcpy_from_dm(bytes, dm, 4, 3) == EINVAL);
	CHECK(ibv_memcpy_to_dm(dm, 8, bytes, 4) == EFAULT && !ibv_free_dm(dm) && ibv_free_dm(dm) == EINVAL);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(bad_handles), CASE(unpaired_calls), CASE(limits), CASE(lacking), CASE(forking), CASE(device_words),
		CASE(cancelling), CASE(zombie_peer), CASE(never_closing),
	};

	open_device(argc, argv);
	return run_case(cases, COUNT(cases), argv[3]);
}
