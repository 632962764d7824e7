/* What a device must do, in libibverbs' own terms. Every device gets the same cases.
 *
 *   verbs DEVICE GID_INDEX CASE
 */
#include "ends.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void states(void)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		a = create(type, NULL, 8);
		EQUAL(move(&a, &a, IBV_QPS_RTS, required(&a, IBV_QPS_RTS)), EINVAL);
		EQUAL(expect(&a, 1, 8), EINVAL);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			const int mask = required(&a, state);

			for (int bit = 1; bit <= mask; bit <<= 1)
				CHECK(!(mask & bit) || move(&a, &a, state, mask & ~bit) == EINVAL);
			EQUAL(move(&a, &a, state, mask | (state == IBV_QPS_RTS ? IBV_QP_PORT : IBV_QP_SQ_PSN)), EINVAL);
			EQUAL(state_of(&a), state - 1);
			EQUAL(move(&a, &a, state, mask), 0);
		}
		EQUAL(move(&a, &a, IBV_QPS_INIT, required(&a, IBV_QPS_INIT)), EINVAL);
		CHECK(!move(&a, &a, IBV_QPS_RESET, 0) && state_of(&a) == IBV_QPS_RESET);
	}
}

static void scatter_gather(void)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		pair(type);
		struct ibv_sge from[] = { part(&a, 500000, 40001), part(&a, 7, 1), part(&a, 1000, 30000) };
		struct ibv_sge into[] = { part(&b, 0, 33), part(&b, 33, 50000), part(&b, 50033, 90000) };
		struct ibv_send_wr request = sending(1, from, 3, IBV_SEND_SIGNALED);

		for (int index = 0; index < BUFFER; index++)
			a.bytes[index] = (unsigned char)(index % 251 + 1);
		request.opcode = IBV_WR_SEND_WITH_IMM;
		request.imm_data = 0x01020304;
		CHECK(!expect_into(&b, 2, into, 3) && !post(&a, request));
		/* Nobody polls the receiver until the sender has finished. */
		COMPLETES(&a, 1, IBV_WC_SUCCESS);
		EQUAL(wc.opcode, IBV_WC_SEND);
		COMPLETES(&b, 2, IBV_WC_SUCCESS);
		CHECK(wc.opcode == IBV_WC_RECV && wc.byte_len == 70002 && wc.qp_num == b.qp->qp_num);
		CHECK(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == 0x01020304);
		CHECK(!memcmp(b.bytes, a.bytes + 500000, 40001) && b.bytes[40001] == a.bytes[7]);
		CHECK(!memcmp(b.bytes + 40002, a.bytes + 1000, 30000) && !b.bytes[70002]);
	}
}

static void inline_data(void)
{
	char text[] = "copied at once";
	struct ibv_sge sge = { (uintptr_t)text, sizeof text, 0 };

	pair(IBV_QPT_RC);
	EQUAL(post(&a, sending(1, &sge, 1, IBV_SEND_INLINE | IBV_SEND_SIGNALED)), 0);
	memset(text, 0, sizeof text);
	EQUAL(expect(&b, 2, 64), 0);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	CHECK(!strcmp((char *)b.bytes, "copied at once") && !(wc.wc_flags & IBV_WC_WITH_IMM));
	CHECK(say(&a, 3, a.cap.max_inline_data + 1, IBV_SEND_INLINE));
}

static void unsignalled(void)
{
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 8) && !expect(&b, 2, 8) && !say(&a, 3, 8, 0) && !post(&a, sending(4, NULL, 0, IBV_SEND_SIGNALED)));
	COMPLETES(&a, 4, IBV_WC_SUCCESS);
	SILENT(&a);
	COMPLETES(&b, 1, IBV_WC_SUCCESS);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	EQUAL(wc.byte_len, 0);
}

static void full_queues(void)
{
	struct ibv_sge many[64] = { { 0 } };
	unsigned posted = 0;
	int refusal;

	pair(IBV_QPT_RC);
	CHECK(post(&a, sending(1, many, 64, 0)) && expect_into(&a, 1, many, 64));
	while (!(refusal = say(&a, 1, 8, IBV_SEND_SIGNALED)))
		CHECK(++posted < 100);
	CHECK(refusal == ENOMEM && posted >= 7);
	for (posted = 0; !(refusal = expect(&a, 1, 8));)
		CHECK(++posted < 100);
	CHECK(refusal == ENOMEM && posted >= 7);
}

static void keys_and_bounds(void)
{
	for (int flaw = 0; flaw < 4; flaw++) {
		pair(IBV_QPT_RC);
		struct ibv_sge sge = part(&a, flaw == 0 ? BUFFER - 7 : 0, 8);

		if (flaw == 1)
			sge.lkey ^= 0x55;
		if (flaw == 2)
			sge.lkey = ibv_reg_mr(ibv_alloc_pd(context), a.bytes, BUFFER, 0)->lkey;
		if (flaw == 3)
			EQUAL(ibv_dereg_mr(a.mr), 0);
		CHECK(!expect(&b, 2, 8) && !post(&a, sending(1, &sge, 1, 0)));
		COMPLETES(&a, 1, OR_ON_RXE(IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR));
		EQUAL(state_of(&a), IBV_QPS_ERR);
	}
	pair(IBV_QPT_RC);
	b.mr = ibv_reg_mr(pd, b.bytes, BUFFER, 0);
	CHECK(!expect(&b, 2, 8) && !say(&a, 1, 8, 0));
	COMPLETES(&b, 2, OR_ON_RXE(IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_QP_OP_ERR));
	COMPLETES(&a, 1, IBV_WC_REM_OP_ERR);

	void *sealed = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(!ibv_reg_mr(pd, sealed, 4096, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_reg_mr(pd, a.bytes, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
}

static void too_long(void)
{
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 2, 8) && !expect(&b, 3, 8) && !say(&a, 1, 9, 0));
	COMPLETES(&b, 2, OR_ON_RXE(IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR));
	COMPLETES(&a, 1, OR_ON_RXE(IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR));
	COMPLETES(&b, 3, IBV_WC_WR_FLUSH_ERR);
	CHECK(state_of(&a) == IBV_QPS_ERR && state_of(&b) == IBV_QPS_ERR && !b.bytes[8]);
}

static void empty_region(void)
{
	unsigned char *page = aligned_alloc(65536, 65536);

	CHECK(ibv_reg_mr(pd, page + 64, 0, IBV_ACCESS_LOCAL_WRITE));
	CHECK(!ibv_reg_mr(pd, page, 0, IBV_ACCESS_LOCAL_WRITE));
}

static void long_datagram(void)
{
	struct ibv_sge sge;
	struct ibv_send_wr request = sending(1, &sge, 1, IBV_SEND_SIGNALED);

	pair(IBV_QPT_UD);
	CHECK(request.wr.ud.ah = ibv_create_ah(pd, &here));
	request.wr.ud.remote_qpn = b.qp->qp_num;
	request.wr.ud.remote_qkey = QKEY;
	sge = part(&a, 0, 500);
	CHECK(!expect(&b, 2, 100) && !post(&a, request));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	SILENT(&b);
	sge.length = 10;
	EQUAL(post(&a, request), 0);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	EQUAL(wc.byte_len, GRH + 10);
}

static void port_speed(void)
{
	int (*query)(struct ibv_context *, uint32_t, uint64_t *) = dlsym(dlopen(NULL, RTLD_NOW), "ibv_query_port_speed");
	uint64_t speed;

	CHECK(query && !query(context, 1, &speed) && speed == 25 && query(context, 2, &speed));
}

/* As on mlx5. */
static void freed_by_polling(void)
{
	pair(IBV_QPT_RC);
	for (unsigned id = 0; id < b.cap.max_recv_wr; id++)
		EQUAL(expect(&b, id, 8), 0);
	EQUAL(say(&a, 1, 8, IBV_SEND_SIGNALED), 0);
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	EQUAL(expect(&b, 99, 8), ENOMEM);
	COMPLETES(&b, 0, IBV_WC_SUCCESS);
	EQUAL(expect(&b, 99, 8), 0);
}

static void not_ready(void)
{
	pair(IBV_QPT_RC);
	a.bytes[0] = 1;
	CHECK(!say(&a, 1, 8, IBV_SEND_SIGNALED) && !say(&a, 2, 5, IBV_SEND_SIGNALED));
	SILENT(&a);
	CHECK(!expect(&b, 3, 8) && !expect(&b, 4, 8));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	COMPLETES(&a, 2, IBV_WC_SUCCESS);
	COMPLETES(&b, 3, IBV_WC_SUCCESS);
	EQUAL(wc.byte_len, 8);

	rnr_retry = 2;
	pair(IBV_QPT_RC);
	EQUAL(say(&a, 1, 8, 0), 0);
	COMPLETES(&a, 1, IBV_WC_RNR_RETRY_EXC_ERR);

	pair(IBV_QPT_UC);
	EQUAL(say(&a, 1, 8, IBV_SEND_SIGNALED), 0);
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	SILENT(&b);
	EQUAL(expect(&b, 2, 8), 0);
	SILENT(&b);
}

static void flushing(void)
{
	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 8) && !expect(&b, 2, 8) && !move(&b, &a, IBV_QPS_ERR, 0));
	COMPLETES(&b, 1, IBV_WC_WR_FLUSH_ERR);
	COMPLETES(&b, 2, IBV_WC_WR_FLUSH_ERR);
	CHECK(!say(&a, 3, 8, IBV_SEND_SIGNALED) && !move(&a, &b, IBV_QPS_ERR, 0));
	COMPLETES(&a, 3, IBV_WC_WR_FLUSH_ERR);
	CHECK(!move(&a, &b, IBV_QPS_RESET, 0) && !move(&b, &a, IBV_QPS_RESET, 0));
	join(&a, &b);
	CHECK(!expect(&b, 4, 8) && !say(&a, 5, 8, 0));
	COMPLETES(&b, 4, IBV_WC_SUCCESS);
}

static void datagrams(void)
{
	pair(IBV_QPT_UD);
	struct ibv_sge sge = part(&a, 0, 5);
	struct ibv_send_wr request = sending(1, &sge, 1, IBV_SEND_SIGNALED);

	strcpy((char *)a.bytes, "ping");
	CHECK(request.wr.ud.ah = ibv_create_ah(pd, &here));
	request.wr.ud.remote_qpn = b.qp->qp_num;
	request.wr.ud.remote_qkey = QKEY + 1;
	CHECK(!expect(&b, 2, GRH + 5) && !post(&a, request));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	SILENT(&b);
	request.wr.ud.remote_qkey = QKEY;
	request.send_flags = 0;
	EQUAL(post(&a, request), 0);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	CHECK(wc.byte_len == GRH + 5 && wc.src_qp == a.qp->qp_num && !strcmp((char *)b.bytes + GRH, "ping"));
	EQUAL(!!(wc.wc_flags & IBV_WC_GRH), here.is_global);

	CHECK(request.wr.ud.ah = ibv_create_ah_from_wc(pd, &wc, (struct ibv_grh *)b.bytes, 1));
	request.wr.ud.remote_qpn = wc.src_qp;
	sge = part(&b, GRH, 5);
	CHECK(!expect(&a, 3, 100) && !post(&b, request));
	COMPLETES(&a, 3, IBV_WC_SUCCESS);
}

static void shared_receives(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } });
	struct end c = create(IBV_QPT_RC, NULL, 8), d = create(IBV_QPT_RC, srq, 8);

	a = create(IBV_QPT_RC, NULL, 8);
	b = create(IBV_QPT_RC, srq, 8);
	join(&a, &b);
	join(&c, &d);
	CHECK(!expect(&b, 1, 8) && !expect(&b, 2, 8) && !expect(&b, 3, 8));
	EQUAL(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT), 0);
	EQUAL(say(&c, 9, 8, 0), 0);
	COMPLETES(&d, 1, IBV_WC_SUCCESS);
	CHECK(!readable(context->async_fd, 0) && !say(&a, 9, 8, 0));
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	EQUAL(next_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
	EQUAL(ibv_destroy_srq(srq), EBUSY);
}

static void multicast(void)
{
	enum { LID = 0xc001 };
	struct ibv_ah_attr to = here;
	struct end members[3];
	struct ibv_sge sge;
	struct ibv_send_wr request = sending(1, &sge, 1, IBV_SEND_SIGNALED);
	const int ipv4 = here.is_global && here.grh.dgid.raw[10] == 0xff && !here.grh.dgid.raw[0];

	to.is_global = 1;
	to.dlid = LID;
	to.grh.sgid_index = here.is_global ? here.grh.sgid_index : 0;
	to.grh.dgid = ipv4 ? (union ibv_gid){ { [10] = 0xff, 0xff, 239, 1 } } : (union ibv_gid){ { 0xff, 0x0e } };
	to.grh.dgid.raw[14] = (uint8_t)(getpid() >> 8);
	to.grh.dgid.raw[15] = (uint8_t)getpid();
	/* Soft-RoCE leaves it to others to join at the IP layer. */
	if (soft_roce) {
		struct ip_mreq member;

		memcpy(&member.imr_multiaddr, to.grh.dgid.raw + 12, 4);
		memcpy(&member.imr_interface, here.grh.dgid.raw + 12, 4);
		EQUAL(setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_ADD_MEMBERSHIP, &member, sizeof member), 0);
	}
	pair(IBV_QPT_UD);
	sge = part(&a, 0, 6);
	strcpy((char *)a.bytes, "hello");
	CHECK(request.wr.ud.ah = ibv_create_ah(pd, &to));
	request.wr.ud.remote_qpn = 0xffffff;
	request.wr.ud.remote_qkey = QKEY;
	for (size_t index = 0; index < COUNT(members); index++) {
		members[index] = create(IBV_QPT_UD, NULL, 8);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTR; state++)
			EQUAL(move(&members[index], &a, state, required(&a, state)), 0);
		CHECK(!expect(&members[index], 2, 100) && !ibv_attach_mcast(members[index].qp, &to.grh.dgid, LID));
	}
	CHECK(!ibv_attach_mcast(members[0].qp, &to.grh.dgid, LID) && !expect(&members[0], 3, 100) && !expect(&b, 4, 100));
	CHECK(!ibv_detach_mcast(members[2].qp, &to.grh.dgid, LID) && !post(&a, request));
	COMPLETES(&a, 1, IBV_WC_SUCCESS);
	for (size_t index = 0; index < 2; index++) {
		COMPLETES(&members[index], 2, IBV_WC_SUCCESS);
		CHECK(wc.src_qp == a.qp->qp_num && wc.wc_flags & IBV_WC_GRH && !strcmp((char *)members[index].bytes + GRH, "hello"));
		CHECK(!memcmp(members[index].bytes + GRH - 4, to.grh.dgid.raw + 12, 4));
	}
	SILENT(&members[0]);
	SILENT(&members[2]);
	SILENT(&b);
	CHECK(ibv_destroy_qp(members[0].qp) == EBUSY && ibv_detach_mcast(b.qp, &to.grh.dgid, LID) == EINVAL);
	CHECK(ibv_attach_mcast(b.qp, &(union ibv_gid){ { 0xfe, 0x80 } }, LID) == EINVAL);
	CHECK(ibv_attach_mcast(create(IBV_QPT_RC, NULL, 8).qp, &to.grh.dgid, LID) == EINVAL);
}

static void events(void)
{
	struct ibv_cq *cq;
	void *cookie;

	pair(IBV_QPT_RC);
	CHECK(!fcntl(channel->fd, F_SETFL, O_NONBLOCK) && ibv_get_cq_event(channel, &cq, &cookie) && errno == EAGAIN);
	for (int id = 0; id < 4; id++)
		EQUAL(expect(&b, id, 8), 0);
	CHECK(!say(&a, 9, 8, 0) && !readable(channel->fd, 100));
	CHECK(!ibv_req_notify_cq(b.cq, 1) && !say(&a, 9, 8, 0) && !readable(channel->fd, 100));
	CHECK(!say(&a, 9, 8, IBV_SEND_SOLICITED) && readable(channel->fd, 10000));
	CHECK(!ibv_get_cq_event(channel, &cq, &cookie) && cq == b.cq && cookie == b.cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	CHECK(!say(&a, 9, 8, IBV_SEND_SOLICITED) && !readable(channel->fd, 100));
}

static void overrun(void)
{
	a = create(IBV_QPT_RC, NULL, 64);
	b = create(IBV_QPT_RC, NULL, 2);
	EQUAL(b.cq->cqe, 3);
	join(&a, &b);
	for (int id = 0; id < 4; id++)
		CHECK(!expect(&b, id, 8) && !say(&a, id, 8, 0));
	EQUAL(next_event(), IBV_EVENT_CQ_ERR);
}

static void extended(void)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS });
	struct ibv_poll_cq_attr nothing = { 0 };
	struct ibv_qp_ex *qp;

	a = create(IBV_QPT_RC, NULL, 8);
	b = create(IBV_QPT_RC, NULL, 8);
	CHECK(cq && (qp = ibv_qp_to_qp_ex(a.qp)) && !ibv_destroy_qp(b.qp));
	b.cq = ibv_cq_ex_to_cq(cq);
	b.qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = b.cq, .recv_cq = b.cq, .cap = a.cap, .qp_type = IBV_QPT_RC });
	CHECK(b.qp && !ibv_qp_to_qp_ex(b.qp));
	join(&a, &b);
	CHECK(!expect(&b, 1, 64) && ibv_start_poll(cq, &nothing) == ENOENT);
	for (uint32_t length = 10; length <= 11; length++) {
		ibv_wr_start(qp);
		qp->wr_id = length;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send_imm(qp, 7);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, length);
		if (length == 10)
			ibv_wr_abort(qp);
	}
	EQUAL(ibv_wr_complete(qp), 0);
	COMPLETES(&a, 11, IBV_WC_SUCCESS);
	for (int waits = 0; ibv_start_poll(cq, &nothing); waits++)
		CHECK(waits < 10000 && !usleep(1000));
	CHECK(cq->wr_id == 1 && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
	CHECK(ibv_wc_read_byte_len(cq) == 11 && ibv_wc_read_imm_data(cq) == 7 && ibv_wc_read_qp_num(cq) == b.qp->qp_num);
	EQUAL(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

static void busy_objects(void)
{
	a = create(IBV_QPT_RC, NULL, 8);
	CHECK(ibv_dealloc_pd(pd) == EBUSY && ibv_destroy_cq(a.cq) == EBUSY && ibv_destroy_comp_channel(channel) == EBUSY);
	CHECK(!ibv_destroy_qp(a.qp) && !ibv_destroy_cq(a.cq) && !ibv_dereg_mr(a.mr) && !ibv_dealloc_pd(pd));
	CHECK(!ibv_create_cq(context, 1 << 30, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_destroy_comp_channel(channel) && !ibv_close_device(context));
}

static void *post_many(void *unused)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	for (int round = 0; round < 20000; round++) {
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, 8);
		if (round)
			ibv_wr_abort(qp);
		else
			EQUAL(ibv_wr_complete(qp), 0);
	}
	return unused;
}

static void threads(void)
{
	pthread_t other;

	pair(IBV_QPT_RC);
	CHECK(!expect(&b, 1, 8) && !expect(&b, 2, 8) && !expect(&b, 3, 8));
	CHECK(!pthread_create(&other, NULL, post_many, NULL) && !post_many(NULL) && !pthread_join(other, NULL));
	COMPLETES(&b, 1, IBV_WC_SUCCESS);
	COMPLETES(&b, 2, IBV_WC_SUCCESS);
	SILENT(&b);
}

/* The rest are for sim0 alone. Here the peer's device is closed, but a forked child still has it. */
/* Soft-RoCE leaves them, but the providers of hardware do not. */
static void reset_completions(void)
{
	pair(IBV_QPT_RC);
	CHECK(!expect(&a, 1, 8) && !expect(&b, 2, 8) && !move(&a, &b, IBV_QPS_ERR, 0) && !move(&b, &a, IBV_QPS_ERR, 0));
	CHECK(!say(&a, 3, 8, 0) && !move(&a, &b, IBV_QPS_RESET, 0));
	SILENT(&a);
	COMPLETES(&b, 2, IBV_WC_WR_FLUSH_ERR);
}

static void closed_peer(void)
{
	struct ibv_context *kept = context;
	struct ibv_pd *kept_pd = pd;
	pid_t child;

	channel = NULL;
	a = create(IBV_QPT_RC, NULL, 8);
	CHECK((context = ibv_open_device(kept->device)) && (pd = ibv_alloc_pd(context)) != kept_pd);
	b = create(IBV_QPT_RC, NULL, 8);
	join(&a, &b);
	CHECK(!expect(&b, 1, 8) && !say(&a, 2, 8, IBV_SEND_SIGNALED));
	COMPLETES(&a, 2, IBV_WC_SUCCESS);
	if (!(child = fork()))
		_exit((int)sleep(20));
	CHECK(!ibv_close_device(context) && !say(&a, 3, 8, 0));
	COMPLETES(&a, 3, IBV_WC_RETRY_EXC_ERR);
	CHECK(!kill(child, SIGKILL) && wait(NULL) == child);
}

static void create_datagram_qp(void)
{
	a = create(IBV_QPT_UD, NULL, 8);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		EQUAL(move(&a, &a, state, required(&a, state)), 0);
}

static void open_datagram_qp(void)
{
	CHECK((context = ibv_open_device(context->device)) && (pd = ibv_alloc_pd(context)));
	channel = NULL;
	create_datagram_qp();
}

static void deliver_datagram(struct end *from, struct end *to)
{
	struct ibv_sge sge = part(from, 0, 8);
	struct ibv_send_wr request = sending(1, &sge, 1, 0);

	CHECK(request.wr.ud.ah = ibv_create_ah(from->qp->pd, &here));
	request.wr.ud.remote_qpn = to->qp->qp_num;
	request.wr.ud.remote_qkey = QKEY;
	CHECK(!expect(to, 2, 100) && !post(from, request));
	COMPLETES(to, 2, IBV_WC_SUCCESS);
}

/* A sender that never polls reaches a device that has been without QPs since they last met. */
static void returning_peer(void)
{
	struct end senders[2];

	for (int at = 0; at < 2; at++) {
		open_datagram_qp();
		senders[at] = a;
	}
	open_datagram_qp();
	for (int turn = 0; turn < 6; turn++) {
		deliver_datagram(&senders[turn % 2], &a);
		EQUAL(ibv_destroy_qp(a.qp), 0);
		create_datagram_qp();
	}
}

/* A first datagram arrives although its sender leaves at once, while the receiver is not running. */
static void parting(void)
{
	uint32_t *number = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	for (int closes = 0, status; closes < 2; closes++) {
		const pid_t receiver = fork();

		if (!receiver) {
			open_datagram_qp();
			*number = a.qp->qp_num;
			CHECK(!expect(&a, 1, 100) && !raise(SIGSTOP));
			COMPLETES(&a, 1, IBV_WC_SUCCESS);
			exit(0);
		}
		EQUAL(waitpid(receiver, NULL, WUNTRACED), receiver);
		if (!fork()) {
			struct ibv_send_wr request = sending(2, NULL, 0, 0);

			open_datagram_qp();
			request.wr.ud.ah = ibv_create_ah(pd, &here);
			request.wr.ud.remote_qpn = *number;
			request.wr.ud.remote_qkey = QKEY;
			exit(post(&a, request) || (closes && ibv_close_device(context)));
		}
		CHECK(!usleep(200000) && !kill(receiver, SIGCONT));
		CHECK(wait(&status) > 0 && !status && wait(&status) > 0 && !status);
	}
}

static void *open_and_close(void *device)
{
	for (;;) {
		struct ibv_context *own = ibv_open_device(device);
		struct ibv_cq *cq = ibv_create_cq(own, 1, NULL, NULL, 0);
		struct ibv_wc completion;

		for (int polls = 0; polls < 2000; polls++)
			ibv_poll_cq(cq, 1, &completion);
		CHECK(!ibv_destroy_cq(cq) && !ibv_close_device(own));
	}
	return NULL;
}

/* A program may exit while its other threads close their devices. */
static void exiting(void)
{
	for (int trial = 0, status; trial < 300; trial++) {
		if (!fork()) {
			pthread_t thread;

			for (int count = 0; count < 8; count++)
				CHECK(!pthread_create(&thread, NULL, open_and_close, context->device));
			usleep(5000 + 10 * trial);
			exit(0);
		}
		CHECK(wait(&status) > 0);
		EQUAL(status, 0);
	}
}

/* Whatever fault is injected, a bad key is an error, and what has completed arrives unless it is lost. */
static void under_faults(void)
{
	pair(IBV_QPT_UC);
	CHECK(!expect(&b, 1, 8) && !say(&a, 2, 8, IBV_SEND_SIGNALED));
	COMPLETES(&a, 2, IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(a.qp) && arrives(&b, &wc, 1000) == !getenv("PINGPONG_SIM_LOSS"));
	pair(IBV_QPT_UC);
	a.mr->lkey ^= 0x55;
	EQUAL(say(&a, 3, 8, 0), 0);
	COMPLETES(&a, 3, IBV_WC_LOC_PROT_ERR);
}

static void dead_ends(void)
{
	pair(IBV_QPT_RC);
	/* Without a signalled send now and then, the queue is never freed. */
	for (unsigned id = 0; id < a.cap.max_send_wr; id++) {
		CHECK(!expect(&b, id, 8) && !say(&a, id, 8, 0));
		COMPLETES(&b, id, IBV_WC_SUCCESS);
	}
	EQUAL(say(&a, 9, 8, 0), ENOMEM);
	/* Soft-RoCE would retry for ever. */
	pair(IBV_QPT_RC);
	CHECK(!ibv_destroy_qp(b.qp) && !say(&a, 1, 8, 0));
	COMPLETES(&a, 1, IBV_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(states), CASE(scatter_gather), CASE(inline_data), CASE(unsignalled), CASE(full_queues),
		CASE(keys_and_bounds), CASE(too_long), CASE(not_ready), CASE(flushing), CASE(datagrams), CASE(events),
		CASE(shared_receives), CASE(overrun), CASE(extended), CASE(busy_objects), CASE(threads),
		CASE(dead_ends), CASE(closed_peer), CASE(under_faults), CASE(multicast), CASE(reset_completions),
		CASE(parting), CASE(exiting), CASE(empty_region), CASE(long_datagram), CASE(port_speed), CASE(freed_by_polling),
		CASE(returning_peer),
	};

	open_device(argc, argv);
	return run_case(cases, COUNT(cases), argv[3]);
}
