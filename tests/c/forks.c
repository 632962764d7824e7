/* Tests of what libpingpong has for harnesses that have grown away from the originals.
 *
 *   forks DEVICE GID_INDEX CASE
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
#include <pingpong/rc.h>

enum { SIZE = 4096, WINDOW = 100 };

static struct ibv_device *device;
static int gid_index;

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

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "own_fields", own_fields },
		{ "sides", sides },
		{ "depths", depths },
		{ "full_queue", full_queue },
	};

	CHECK(argc == 4);
	device = device_named(argv[1]);
	gid_index = atoi(argv[2]);
	return run_case(cases, COUNT(cases), argv[3]);
}
