/* Tests of what libpingpong has for harnesses that have grown away from the originals.
 *
 *   forks DEVICE GID_INDEX CASE [TCP_PORT [HOST]]
 */
#include "check.h"
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

static unsigned flags;
static int default_depth;
#define PINGPONG_FLAGS flags
#define PINGPONG_TX_DEPTH default_depth
#define PINGPONG_CONTEXT_FIELDS \
	int routs;              \
	char scratch[5000] __attribute__((aligned(64)));
#define PINGPONG_DEST_FIELDS unsigned char own[300000];
#include <pingpong/rc.h>

enum { SIZE = 4096, WINDOW = 100 };

static struct ibv_device *device;
static int gid_index, tcp_port;
static const char *host;

static struct pingpong_dest address_of(struct pingpong_context *ctx)
{
	struct pingpong_dest dest = { .lid = pp_get_local_lid(ctx->context, 1), .qpn = (int)ctx->qp->qp_num };

	CHECK(gid_index < 0 || !ibv_query_gid(ctx->context, 1, gid_index, &dest.gid));
	return dest;
}

static struct pingpong_context *looped(struct pingpong_context *ctx)
{
	CHECK(ctx);
	struct pingpong_dest self = address_of(ctx);

	EQUAL(pp_connect_ctx(ctx, 1, 0, IBV_MTU_1024, 0, &self, gid_index), 0);
	return ctx;
}

static struct ibv_wc next(struct pingpong_context *ctx)
{
	struct ibv_wc wc;

	EQUAL(pp_wait(ctx->cq, &wc, 1, 10000), 1);
	return wc;
}

static void own_fields(void)
{
	struct pingpong_context *ctx = looped(pp_init_ctx(device, SIZE, 10, 1, 0));

	CHECK(!ctx->routs && !ctx->scratch[0] && !ctx->scratch[4999] && (uintptr_t)ctx->scratch % 64 == 0);
	memset(&ctx->portinfo, 0xff, sizeof ctx->portinfo);
	memset(ctx->reserved, 0xff, sizeof ctx->reserved);
	memset(ctx->scratch, 0xff, sizeof ctx->scratch);
	ctx->routs = -1;
	CHECK(pp_post_recv(ctx, 1) == 1 && !pp_post_send(ctx) && !next(ctx).status && !next(ctx).status);
	CHECK(ctx->routs == -1 && ctx->scratch[0] == (char)0xff && !pp_close_ctx(ctx));
}

static void sides(void)
{
	for (int is_server = 0; is_server < 2; is_server++) {
		struct pingpong_context *six = pp_init_ctx(device, SIZE, 10, 1, 1, is_server);
		struct pingpong_context *seven = pp_init_ctx(device, SIZE, 10, 20, 1, 0, is_server);

		CHECK(six->channel && six->buf[0] == 0x7b + is_server && six->rx_depth == 10);
		CHECK(!seven->channel && seven->buf[SIZE - 1] == 0x7b + is_server && seven->rx_depth == 10);
		CHECK(!pp_close_ctx(six) && !pp_close_ctx(seven));
	}
	struct pingpong_context *tiny = pp_init_ctx(device, 1, 10, 20, 1, 0, 0);

	CHECK(tiny->send_flags == IBV_SEND_SIGNALED && !pp_close_ctx(tiny));
}

static void fill_window(struct pingpong_context *ctx)
{
	CHECK(pp_cq_size(ctx->cq) >= 2 * WINDOW && pp_post_recv(ctx, WINDOW) == WINDOW);
	for (int send = 0; send < WINDOW; send++)
		EQUAL(pp_post_send(ctx), 0);
	for (int completion = 0; completion < 2 * WINDOW; completion++)
		EQUAL(next(ctx).status, IBV_WC_SUCCESS);
	EQUAL(pp_close_ctx(ctx), 0);
}

static void depths(void)
{
	fill_window(looped(pp_init_ctx(device, 64, WINDOW, WINDOW, 1, 0, 0)));
	default_depth = WINDOW;
	fill_window(looped(pp_init_ctx(device, 64, WINDOW, 1, 0)));
	CHECK(!pp_init_ctx(device, 64, 4, -1, 1, 0, 0) && strstr(pp_last_error(), "tx_depth -1"));
	CHECK(!pp_init_ctx(device, 64, 4, 0x7fffffff, 1, 0, 0) && strstr(pp_last_error(), "Couldn't create CQ"));
	CHECK(!pp_rc_init_ctx_ex(device, 64, 4, 4, 1, 0, 0, 0, (size_t)-1) && strstr(pp_last_error(), "context's size"));
}

/* With no receive, no send completes. */
static void full_queue(void)
{
	struct pingpong_context *ctx = looped(pp_init_ctx(device, 64, WINDOW, 1, 0));
	int refused = 0;

	for (int send = 0; send < WINDOW; send++)
		refused += pp_post_send(ctx) != 0;
	CHECK(refused > 1 && refused <= WINDOW - 4 && !pp_close_ctx(ctx));
}

static void pieces(void)
{
	const uint64_t id = 0xfedcba9876543210;
	struct pingpong_context *ctx = looped(pp_init_ctx(device, SIZE, 10, 10, 1, 0, 0));
	struct ibv_wc wc[2];

	strcpy(ctx->buf + 100, "hello");
	CHECK(!pp_rc_post_recv_at(ctx, id, SIZE - 8, 8) && !pp_rc_post_send_at(ctx, PINGPONG_RECV_WRID, 100, 6));
	EQUAL(pp_rc_wait_completions(ctx, 2, wc), 0);
	const int received = wc[1].wr_id == id;

	CHECK(wc[received].wr_id == id && wc[received].byte_len == 6 && wc[!received].opcode == IBV_WC_SEND);
	CHECK(!strcmp(ctx->buf + SIZE - 8, "hello") && ctx->buf[0] == 0x7b && ctx->buf[SIZE - 2] == 0x7b);

	CHECK(pp_rc_post_send_at(ctx, 0, 100, SIZE - 99) == EINVAL && strstr(pp_last_error(), "0 to 3996"));
	CHECK(pp_rc_post_recv_at(ctx, 0, SIZE + 1, 0) == EINVAL && strstr(pp_last_error(), "offset 4097"));
	CHECK(pp_rc_post_write(ctx, 0, (size_t)-1, 2, 0, 0) == EINVAL && pp_rc_post_read(ctx, 0, 2, (size_t)-1, 0, 0) == EINVAL);
	CHECK(pp_rc_post_send_at(NULL, 0, 0, 0) == EINVAL && pp_rc_wait_completions(ctx, -1, NULL) == 1);

	/* Neither of the two completions has brought a new receive, so this send stays. */
	CHECK(!setenv("PINGPONG_TIMEOUT", "0.2", 1) && !pp_rc_post_send_at(ctx, 0, 0, 1));
	CHECK(pp_rc_wait_completions(ctx, 1, NULL) == 1 && strstr(pp_last_error(), "PINGPONG_TIMEOUT"));
	CHECK(!unsetenv("PINGPONG_TIMEOUT") && !pp_close_ctx(ctx));
}

static void waiting(void)
{
	for (int use_event = 0; use_event < 2; use_event++) {
		struct pingpong_context *ctx = looped(pp_init_ctx(device, 64, 20, WINDOW, 1, use_event, 0));
		struct ibv_wc wc;

		EQUAL(pp_post_recv(ctx, 20), 20);
		for (int round = 0; round < 10; round++) {
			for (int send = 0; send < 15; send++)
				EQUAL(pp_post_send(ctx), 0);
			CHECK(!pp_rc_wait_completions(ctx, 29, NULL) && !pp_rc_wait_completions(ctx, 1, NULL));
		}
		CHECK(!pp_rc_wait_completions(ctx, 0, NULL) && pp_wait(ctx->cq, &wc, 1, 20) == PP_ERR_TIMEOUT);
		ctx->mr->lkey ^= 0x5500;
		ctx->send_flags = IBV_SEND_SIGNALED;
		CHECK(!pp_rc_post_send_at(ctx, 7, 0, 8) && pp_rc_wait_completions(ctx, 1, &wc) == 1 && wc.status);
		CHECK(strstr(pp_last_error(), "Failed status") && !pp_close_ctx(ctx));
	}
}

/* Returns whether the peer, which is the context itself, lets `region` be written or read. */
static int reaches(struct pingpong_context *ctx, struct ibv_mr *region, int write)
{
	char *far = (char *)region->addr + 2000, *near = ctx->buf + 100;
	int reached;

	strcpy(write ? near : far, "hello");
	EQUAL((write ? pp_rc_post_write : pp_rc_post_read)(looped(ctx), 9, 100, 6, (uintptr_t)far, region->rkey), 0);
	reached = !pp_rc_wait_completions(ctx, 1, NULL);
	EQUAL(!memcmp(near, far, 6), reached);
	CHECK((region == ctx->mr || !ibv_dereg_mr(region)) && !pp_close_ctx(ctx));
	return reached;
}

static void one_sided(void)
{
	for (int choice = 0; choice < 16; choice++) {
		const int write = choice & 1, all = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
		struct pingpong_context *ctx;
		char own[SIZE] = "";

		flags = (choice & 2 ? PP_REMOTE_WRITE : 0) | (choice & 4 ? PP_REMOTE_READ : 0) | (choice & 8 ? PP_NEW_SEND : 0);
		CHECK(ctx = pp_init_ctx(device, SIZE, 4, 4, 1, 0, 0));
		EQUAL(reaches(ctx, ctx->mr, write), !!(choice & (write ? 2 : 4)));
		CHECK(ctx = pp_init_ctx(device, SIZE, 4, 4, 1, 0, 0));
		CHECK(reaches(ctx, ibv_reg_mr(ctx->pd, memset(own, 0, SIZE), SIZE, all), write));
	}
}

static void atomics(void)
{
	for (int allowed = 0; allowed < 2; allowed++) {
		struct pingpong_context *ctx;
		struct ibv_send_wr add = { .num_sge = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .send_flags = IBV_SEND_SIGNALED };
		struct ibv_send_wr *refused;

		flags = allowed ? PP_REMOTE_ATOMIC : PP_REMOTE_WRITE | PP_REMOTE_READ;
		CHECK(ctx = pp_init_ctx(device, SIZE, 4, 4, 1, 0, 0));
		uint64_t *words = memset(ctx->buf, 0, 16);

		add.sg_list = &(struct ibv_sge){ (uintptr_t)&words[0], 8, ctx->mr->lkey };
		add.wr.atomic.remote_addr = (uintptr_t)&words[1];
		add.wr.atomic.compare_add = 5;
		add.wr.atomic.rkey = ctx->mr->rkey;
		EQUAL(ibv_post_send(looped(ctx)->qp, &add, &refused), 0);
		EQUAL(!pp_rc_wait_completions(ctx, 1, NULL), allowed);
		EQUAL(words[1], allowed ? 5 : 0);
		EQUAL(pp_close_ctx(ctx), 0);
	}
}

/* Exits with 1 if the exchange fails cleanly. */
static void meet(size_t size)
{
	struct pingpong_context *ctx = pp_init_ctx(device, 64, 4, 1, 1);
	struct pingpong_dest mine = address_of(ctx), *theirs;

	for (size_t index = 0; index < sizeof mine.own; index++)
		mine.own[index] = (unsigned char)(index % 251 + !host);
	CHECK(!pp_rc_client_exch_dest_sized("localhost", 1, &mine, 8) && strstr(pp_last_error(), "address's size"));
	if (size)
		theirs = pp_rc_client_exch_dest_sized(host, tcp_port, &mine, offsetof(struct pingpong_dest, own) + size);
	else if (host)
		theirs = pp_client_exch_dest(host, tcp_port, &mine);
	else
		theirs = pp_server_exch_dest(ctx, 1, IBV_MTU_1024, tcp_port, 0, &mine, gid_index);
	EQUAL(pp_close_ctx(ctx), 0);
	if (!theirs)
		exit(1);
	for (size_t index = 0; index < sizeof mine.own; index++)
		EQUAL(theirs->own[index], index % 251 + !!host);
	free(theirs);
}

static void dest_fields(void)
{
	meet(0);
}

static void fewer_fields(void)
{
	meet(8);
}

enum { MESSAGES = 300 };
static int completed, meddling;

static void *send_all(void *ctx)
{
	for (int sent = 0; sent < MESSAGES; sent++) {
		while (2 * sent - __atomic_fetch_add(&completed, 0, __ATOMIC_SEQ_CST) > 8)
			usleep(100);
		EQUAL(sent % 2 ? pp_post_send(ctx) : pp_rc_post_send_at(ctx, 7, 8, 8), 0);
		if (meddling)
			((struct pingpong_context *)ctx)->size = 64;
	}
	return NULL;
}

/* A race detector sees no lock between the two threads. */
static void two_threads(void)
{
	struct pingpong_context *ctx = looped(pp_init_ctx(device, 64, 20, 20, 1, 0, 0));
	pthread_t sender;

	CHECK(pp_post_recv(ctx, 19) == 19 && !pthread_create(&sender, NULL, send_all, ctx));
	EQUAL(pp_post_recv(ctx, 1), 1);
	while (__atomic_fetch_add(&completed, 1, __ATOMIC_SEQ_CST) < 2 * MESSAGES)
		EQUAL(pp_rc_wait_completions(ctx, 1, NULL), 0);
	CHECK(!pthread_join(sender, NULL) && !pp_close_ctx(ctx));
}

/* Shows that the detector can see the library's accesses. */
static void racing(void)
{
	meddling = 1;
	two_threads();
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(own_fields), CASE(sides), CASE(depths), CASE(full_queue), CASE(pieces), CASE(waiting),
		CASE(one_sided), CASE(two_threads), CASE(racing), CASE(dest_fields), CASE(fewer_fields), CASE(atomics),
	};

	CHECK(argc >= 4);
	tcp_port = argc > 4 ? atoi(argv[4]) : 0;
	host = argc > 5 ? argv[5] : NULL;
	device = device_named(argv[1]);
	gid_index = atoi(argv[2]);
	return run_case(cases, COUNT(cases), argv[3]);
}
