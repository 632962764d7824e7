/* Tests of libpingpong within one process.
 *
 *   library DEVICE GID_INDEX CASE [COUNT]
 */
#define PINGPONG_NO_LEGACY_NAMES
#include "check.h"
#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <pingpong/rc.h>
#include <pingpong/srq.h>
#include <pingpong/uc.h>
#include <pingpong/ud.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static const char *device;
static int gid_index, count;

static struct pp_config config_for(int transport, unsigned flags)
{
	struct pp_config config;

	EQUAL(pp_config_init(&config, sizeof config, transport), PP_OK);
	config.device = device;
	config.flags = flags;
	config.tcp_port = 0;
	return config;
}

/* An RC context that is connected to itself. */
static struct pp_rc_context *looped(int use_event)
{
	struct pp_rc_context *ctx = pp_rc_init_ctx(device_named(device), 4096, 10, 1, use_event);
	struct pp_dest self = { 0 };

	CHECK(ctx);
	self.lid = pp_get_local_lid(ctx->context, 1);
	self.qpn = (int)ctx->qp->qp_num;
	CHECK(gid_index < 0 || !ibv_query_gid(ctx->context, 1, gid_index, &self.gid));
	EQUAL(pp_rc_connect_ctx(ctx, 1, 0, IBV_MTU_1024, 0, &self, gid_index), 0);
	return ctx;
}

static struct ibv_wc next(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	EQUAL(pp_wait(cq, &wc, 1, 10000), 1);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	return wc;
}

static void bad_arguments(void)
{
	struct ibv_device *dev = device_named(device);
	struct pp_srq_context *srq = pp_srq_init_ctx(dev, 64, 2, 4, 1, 0);
	struct pp_ud_context *ud = pp_ud_init_ctx(dev, 64, 4, 1, 0);
	struct pp_config config = config_for(PP_RC, 0);
	struct pp_session *session;
	struct pp_result result;
	struct pp_dest dest = { 0 };
	union ibv_gid gid;

	CHECK(srq && ud);
	CHECK(!pp_rc_init_ctx(NULL, 64, 4, 1, 0) && strstr(pp_last_error(), "ib_dev is NULL"));
	CHECK(!pp_uc_init_ctx(dev, -1, 4, 1, 0) && !pp_ud_init_ctx(dev, -1, 4, 1, 0));
	CHECK(!pp_rc_init_ctx(dev, 64, -4, 1, 0) && !pp_rc_init_ctx_flags(dev, 64, 4, 1, 0, 1u << 20));
	CHECK(!pp_srq_init_ctx(dev, 64, 0, 4, 1, 0) && !pp_srq_init_ctx(dev, 64, 257, 300, 1, 0));
	CHECK(pp_rc_post_send(NULL) && !pp_rc_post_recv(NULL, 1) && pp_rc_close_ctx(NULL));
	CHECK(pp_uc_connect_ctx(NULL, 1, 0, IBV_MTU_1024, 0, &dest, 0) && pp_ud_connect_ctx(ud, 1, 0, 0, NULL, 0));
	CHECK(!pp_rc_client_exch_dest(NULL, 1, &dest) && !pp_rc_client_exch_dest("localhost", 1, NULL));
	CHECK(!pp_rc_client_exch_dest("localhost", -1, &dest) && !pp_ud_server_exch_dest(ud, 1, 70000, 0, &dest, 0));
	CHECK(pp_srq_post_send(srq, -1) && pp_srq_post_send(srq, 2) && strstr(pp_last_error(), "0 to 1"));
	CHECK(pp_ud_post_send(ud, 1) && strstr(pp_last_error(), "ctx->ah"));
	CHECK(!pp_ud_post_recv(ud, -1) && pp_srq_close_ctx(srq, 3));
	CHECK(!pp_srq_close_ctx(srq, 2) && !pp_ud_close_ctx(ud));
	CHECK(pp_get_port_info(NULL, 1, NULL) && !pp_get_local_lid(NULL, 1) && !pp_mtu_to_enum(-4096));
	wire_gid_to_gid(NULL, &gid);
	wire_gid_to_gid("fe80", &gid);
	EQUAL(gid.raw[0], 0);
	gid_to_wire_gid(&gid, NULL);

	EQUAL(pp_config_init(&config, 4, PP_RC), PP_ERR_INVALID);
	EQUAL(pp_config_init(&config, sizeof config, 4), PP_ERR_INVALID);
	EQUAL(pp_open(NULL, &session), PP_ERR_INVALID);
	EQUAL(pp_open(&config, NULL), PP_ERR_INVALID);
	CHECK(pp_connect(NULL, NULL) == PP_ERR_INVALID && pp_run(NULL, 1) == PP_ERR_INVALID);
	CHECK(pp_close(NULL) == PP_ERR_INVALID && pp_cq_size(NULL) == PP_ERR_INVALID && !pp_session_cq(NULL));
	EQUAL(pp_open(&config, &session), PP_OK);
	CHECK(pp_run(session, 1) == PP_ERR_INVALID && pp_get_result(session, &result, sizeof result) == PP_ERR_INVALID);
	CHECK(pp_session_qp(session, 0) && !pp_session_qp(session, 1) && pp_session_mr(session));
	EQUAL(pp_wait(pp_session_cq(session), NULL, 1, 0), PP_ERR_INVALID);
	EQUAL(pp_close(session), PP_OK);
	config.size = -1;
	CHECK(pp_open(&config, &session) == PP_ERR_INVALID && !session);
	config = config_for(PP_RC, 0);
	config.device = "absent";
	CHECK(pp_open(&config, &session) == PP_ERR_NO_DEVICE && strstr(pp_last_error(), device));
}

static void other_struct_sizes(void)
{
	struct { struct pp_config config; long later; } newer;
	struct pp_rc_context *ctx = looped(0);
	struct pp_session *session;
	union { struct ibv_port_attr attr; unsigned char bytes[128]; } port;
	char text[33];
	union ibv_gid gid;

	EQUAL(pp_config_init(&newer.config, sizeof newer, PP_RC), PP_OK);
	newer.config.device = device;
	CHECK(pp_open(&newer.config, &session) == PP_OK && pp_close(session) == PP_OK);
	newer.later = 1;
	EQUAL(pp_open(&newer.config, &session), PP_ERR_UNSUPPORTED);

	memset(&port, 0xaa, sizeof port);
	EQUAL(pp_get_port_info_sized(ctx->context, 1, &port.attr, 12), 0);
	CHECK(port.attr.state == IBV_PORT_ACTIVE && port.bytes[12] == 0xaa);
	wire_gid_to_gid("fe800000000000000123456789abcdef", &gid);
	gid_to_wire_gid(&gid, text);
	CHECK(gid.raw[0] == 0xfe && gid.raw[15] == 0xef && !strcmp(text, "fe800000000000000123456789abcdef"));
	EQUAL(pp_rc_close_ctx(ctx), 0);
}

static void live_fields(void)
{
	struct pp_rc_context *ctx = looped(0);
	char *bigger = calloc(1, 8192), own[16] = "";
	struct ibv_mr *own_mr = ibv_reg_mr(ctx->pd, own, sizeof own, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = { (uintptr_t)own, sizeof own, own_mr->lkey };
	struct ibv_recv_wr request = { .wr_id = 99, .sg_list = &sge, .num_sge = 1 }, *refused;
	struct ibv_wc wc;

	CHECK(ctx->cq == ctx->cq_s.cq && ctx->buf[4095] == 0x7b && ctx->send_flags == IBV_SEND_SIGNALED);
	/* The harness's own receive gets what it wrote, at the size that it set, with no send completion. */
	EQUAL(ibv_post_recv(ctx->qp, &request, &refused), 0);
	strcpy(ctx->buf, "hello");
	ctx->size = 6;
	ctx->send_flags = 0;
	ctx->pending = 42;
	EQUAL(pp_rc_post_send(ctx), 0);
	wc = next(ctx->cq);
	CHECK(wc.wr_id == 99 && wc.byte_len == 6 && !strcmp(own, "hello") && ctx->pending == 42);
	EQUAL(pp_wait(ctx->cq, &wc, 1, 50), PP_ERR_TIMEOUT);
	EQUAL(ibv_dereg_mr(own_mr), 0);

	ctx->size = 4097;
	CHECK(pp_rc_post_send(ctx) == EINVAL && !pp_rc_post_recv(ctx, 1) && strstr(pp_last_error(), "0 to 4096"));
	ctx->size = -1;
	EQUAL(pp_rc_post_send(ctx), EINVAL);

	/* A buffer that the harness swaps in is used, and freed, as the originals would. */
	EQUAL(ibv_dereg_mr(ctx->mr), 0);
	free(ctx->buf);
	ctx->buf = bigger;
	ctx->mr = ibv_reg_mr(ctx->pd, bigger, 8192, IBV_ACCESS_LOCAL_WRITE);
	ctx->size = 8192;
	CHECK(pp_rc_post_recv(ctx, 1) == 1 && !pp_rc_post_send(ctx));
	wc = next(ctx->cq);
	CHECK(wc.wr_id == PINGPONG_RECV_WRID && wc.byte_len == 8192);
	count = pp_rc_post_recv(ctx, 1000);
	CHECK(count >= 10 && count < 1000);
	EQUAL(pp_rc_close_ctx(ctx), 0);
}

/* Connecting reads one address for each QP, and leaves an earlier address handle alone. */
static void connecting(void)
{
	struct pp_srq_context *srq = pp_srq_init_ctx(device_named(device), 64, 2, 4, 1, 0);
	struct pp_ud_context *ud = pp_ud_init_ctx(device_named(device), 64, 4, 1, 0);
	struct pp_ud_context *other = pp_ud_init_ctx(device_named(device), 64, 4, 1, 0);
	struct pp_dest *two = calloc(2, sizeof *two);
	struct ibv_qp *first_qp = ud->qp;
	struct ibv_ah *first_ah;

	for (int qp = 0; qp < 2; qp++) {
		two[qp] = (struct pp_dest){ .lid = pp_get_local_lid(srq->context, 1), .qpn = (int)srq->qp[qp]->qp_num };
		CHECK(gid_index < 0 || !ibv_query_gid(srq->context, 1, gid_index, &two[qp].gid));
	}
	CHECK(!pp_srq_connect_ctx(srq, 1, IBV_MTU_1024, 0, two, two, gid_index) && !pp_srq_close_ctx(srq, 2));
	CHECK(!pp_ud_connect_ctx(ud, 1, 0, 0, two, gid_index) && (first_ah = ud->ah));
	ud->qp = other->qp;
	CHECK(!pp_ud_connect_ctx(ud, 1, 0, 0, two, gid_index) && ud->ah != first_ah);
	ud->qp = first_qp;
	CHECK(!ibv_destroy_ah(first_ah) && !pp_ud_close_ctx(ud) && !pp_ud_close_ctx(other));
	free(two);
}

/* As with the originals, what could not be freed stays usable, and so does the buffer under it. */
static void failed_close(void)
{
	for (int by_hand = 0; by_hand < 2; by_hand++) {
		struct pp_rc_context *ctx = looped(1);
		struct ibv_mr *own_mr = ibv_reg_mr(ctx->pd, ctx->buf, 4096, IBV_ACCESS_LOCAL_WRITE);

		CHECK(own_mr && pp_rc_close_ctx(ctx) == 1 && strstr(pp_last_error(), "Couldn't deallocate PD"));
		CHECK(!ctx->qp && !ctx->cq && !ctx->cq_s.cq && !ctx->mr && ctx->pd == own_mr->pd);
		CHECK(ctx->buf[0] == 0x7b && ctx->buf[4095] == 0x7b && !ibv_dereg_mr(own_mr));
		if (!by_hand) {
			EQUAL(pp_rc_close_ctx(ctx), 0);
			continue;
		}
		CHECK(!ibv_dealloc_pd(ctx->pd) && !ibv_destroy_comp_channel(ctx->channel) && !ibv_close_device(ctx->context));
		free(ctx->buf);
		free(ctx);
	}
}

/* The messages are of COUNT bytes. */
static void inlining(void)
{
	struct pp_rc_context *ctx = pp_rc_init_ctx(device_named(device), count, 1, 1, 0);

	CHECK(ctx);
	puts(ctx->send_flags & IBV_SEND_INLINE ? "inline" : "fetched");
	EQUAL(pp_rc_close_ctx(ctx), 0);
}

static void resizing(void)
{
	struct pp_rc_context *ctx = looped(1);
	struct ibv_wc wc;
	int size = pp_cq_size(ctx->cq), seen[3] = { 0 };

	CHECK(size >= 11 && size == ctx->cq->cqe);
	CHECK(pp_rc_post_recv(ctx, 3) == 3 && !pp_rc_post_send(ctx) && !pp_rc_post_send(ctx) && !pp_rc_post_send(ctx));
	usleep(300000);
	for (int asked = 1000; asked >= 10; asked /= 10) {
		size = pp_cq_resize(ctx->cq, asked);
		CHECK(size >= asked && pp_cq_size(ctx->cq) == size);
	}
	EQUAL(pp_cq_resize(ctx->cq, 1), PP_ERR_DEVICE);
	EQUAL(pp_cq_resize(ctx->cq, 1 << 30), PP_ERR_DEVICE);
	EQUAL(pp_cq_resize(ctx->cq, 0), PP_ERR_INVALID);
	EQUAL(pp_cq_size(ctx->cq), size);
	for (int index = 0; index < 6; index++)
		seen[next(ctx->cq).wr_id]++;
	CHECK(seen[PINGPONG_RECV_WRID] == 3 && seen[PINGPONG_SEND_WRID] == 3);
	EQUAL(pp_wait(ctx->cq, &wc, 1, 20), PP_ERR_TIMEOUT);
	EQUAL(pp_rc_close_ctx(ctx), 0);
}

/* The test traces what lies between the two marks. */
static void querying(void)
{
	struct pp_rc_context *ctx = looped(0);

	CHECK(access("MARK", F_OK));
	EQUAL(pp_cq_size(ctx->cq), ctx->cq->cqe);
	CHECK(access("MARK", F_OK));
	EQUAL(pp_rc_close_ctx(ctx), 0);
}

static void run_thrice(struct pp_session *session, const char *host)
{
	struct pp_result result;

	EQUAL(pp_connect(session, host), PP_OK);
	CHECK(!pp_run(session, 7) && !pp_run(session, 50) && !pp_run(session, PP_CONFIGURED_ITERS));
	EQUAL(pp_get_result(session, &result, sizeof result), PP_OK);
	CHECK(result.exchanges == 30 && result.bytes == 30 * 2 * 600 && result.checked && result.nanoseconds);
	CHECK(result.p99_ns != result.p99_ns && pp_measure(session, host, PP_OP_SEND, 1) == PP_ERR_INVALID);
	EQUAL(pp_connect(session, host), PP_ERR_INVALID);
	EQUAL(pp_close(session), PP_OK);
}

static void *client(void *config)
{
	struct pp_session *session;

	CHECK(!*pp_last_error() && pp_open(config, &session) == PP_OK);
	run_thrice(session, "localhost");
	return NULL;
}

static void *server(void *session)
{
	run_thrice(session, NULL);
	return NULL;
}

static void threads(void)
{
	struct pp_config configs[4];
	pthread_t running[8];

	EQUAL(pp_close(NULL), PP_ERR_INVALID);
	for (int transport = PP_RC; transport <= PP_SRQ; transport++) {
		struct pp_config *config = &configs[transport];
		struct pp_session *session;

		*config = config_for(transport, PP_EVENTS | PP_CHECK);
		config->size = 600;
		config->iters = 30;
		EQUAL(pp_open(config, &session), PP_OK);
		CHECK((config->tcp_port = pp_listen(session)) > 0);
		CHECK(!pthread_create(&running[transport], NULL, server, session));
		CHECK(!pthread_create(&running[4 + transport], NULL, client, config));
	}
	for (size_t index = 0; index < COUNT(running); index++)
		CHECK(!pthread_join(running[index], NULL));
	CHECK(!strcmp(pp_last_error(), "session is NULL"));
}

/* The server, on port COUNT, makes this side choose again, and the test lets no QP be reset. */
static void early_qp(void)
{
	struct pp_config config = config_for(PP_RC, PP_EVENTS);
	struct pp_session *session;
	struct ibv_qp_init_attr made;
	struct ibv_qp_attr attr;
	struct ibv_qp *early;

	config.tcp_port = count;
	CHECK(!pp_open(&config, &session) && (early = pp_session_qp(session, 0)));
	CHECK(!pp_connect(session, "localhost") && !pp_run(session, 9) && pp_session_qp(session, 0) != early);
	CHECK(!ibv_query_qp(early, &attr, IBV_QP_STATE, &made) && attr.qp_state == IBV_QPS_ERR);
	EQUAL(pp_close(session), PP_OK);
}

static int descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int found = 0;

	while (readdir(folder))
		found++;
	closedir(folder);
	return found;
}

static long mapped_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages = 0;

	CHECK(fscanf(file, "%ld", &pages) == 1 && !fclose(file));
	return pages;
}

static void cycles(void)
{
	long pages = 0, open = 0, allocated = 0;
	/* sim0 keeps the last 256 objects of each kind, and every fourth cycle has an SRQ. */
	int warmup = strcmp(device, "sim0") ? 40 : 1040;

	for (int cycle = -warmup; cycle < count; cycle++) {
		struct pp_config config = config_for(cycle & 3, PP_EVENTS);
		struct pp_session *session;

		if (!cycle) {
			pages = mapped_pages();
			open = descriptors();
			allocated = (long)mallinfo2().uordblks;
		}
		config.num_qp = config.transport == PP_SRQ ? 2 : 1;
		config.rx_depth = 4;
		CHECK(!pp_open(&config, &session) && pp_listen(session) > 0 && !pp_close(session));
		EQUAL(pp_rc_close_ctx(looped(1)), 0);
	}
	EQUAL(descriptors(), open);
	/* The allocator's caches hold a little. The smallest leak would be 32 bytes a cycle. */
	CHECK((long)mallinfo2().uordblks - allocated < 16384 && mapped_pages() - pages < 64);
}

static void closed_stderr(void)
{
	struct sigaction action;
	int ends[2];

	CHECK(!pipe(ends) && !close(ends[0]) && dup2(ends[1], 2) == 2);
	CHECK(!pp_rc_init_ctx(NULL, 64, 4, 1, 0) && !pp_rc_close_ctx(looped(0)));
	for (int number = 1; number < 32; number++)
		CHECK(!sigaction(number, NULL, &action) && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
}

/* Exits with 1 if a step that the test has sabotaged fails cleanly. */
static void set_up(void)
{
	struct pp_config config = config_for(count, PP_EVENTS);
	struct pp_session *session;

	config.num_qp = count == PP_SRQ ? 2 : 1;
	if (pp_open(&config, &session)) {
		CHECK(!session && *pp_last_error());
		exit(1);
	}
	EQUAL(pp_close(session), PP_OK);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(bad_arguments), CASE(other_struct_sizes), CASE(live_fields), CASE(resizing), CASE(querying),
		CASE(threads), CASE(cycles), CASE(closed_stderr), CASE(set_up), CASE(connecting), CASE(failed_close),
		CASE(inlining), CASE(early_qp),
	};

	CHECK(argc >= 4);
	device = argv[1];
	gid_index = atoi(argv[2]);
	count = argc > 4 ? atoi(argv[4]) : 0;
	return run_case(cases, COUNT(cases), argv[3]);
}
