/* A harness in the legacy style: it drives the QP itself, stamps each message with its number,
 * and expects the stamp back. Its server can be this program or ibv_rc_pingpong.
 *
 *   cc legacy_rc.c $(pkg-config --cflags --libs pingpong) -o legacy_rc
 *   ./legacy_rc GID_INDEX [HOST]        where GID_INDEX is -1 on InfiniBand
 */
#include <pingpong/rc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PORT = 1, TCP_PORT = 18515, SIZE = 4096, DEPTH = 16, ROUNDS = 1000, LIMIT_MS = 10000 };

static int meet(struct pingpong_context *ctx, int gid_index, const char *host)
{
	struct pingpong_dest mine = { .qpn = (int)ctx->qp->qp_num, .psn = getpid() & 0xffffff };
	struct pingpong_dest *theirs;
	int failed;

	if (pp_get_port_info(ctx->context, PORT, &ctx->portinfo) ||
	    (gid_index >= 0 && ibv_query_gid(ctx->context, PORT, gid_index, &mine.gid)))
		return 1;
	mine.lid = ctx->portinfo.lid;
	theirs = host ? pp_client_exch_dest(host, TCP_PORT, &mine) :
			pp_server_exch_dest(ctx, PORT, IBV_MTU_1024, TCP_PORT, 0, &mine, gid_index);
	failed = !theirs ||
		 (host && pp_connect_ctx(ctx, PORT, mine.psn, IBV_MTU_1024, 0, theirs, gid_index));
	free(theirs);
	return failed;
}

/* Takes completions until none of `awaited` is pending. */
static int await(struct pingpong_context *ctx, int awaited)
{
	while (ctx->pending & awaited) {
		struct ibv_wc wc;

		if (pp_wait(pp_cq(ctx), &wc, 1, LIMIT_MS) != 1 || wc.status != IBV_WC_SUCCESS)
			return 1;
		if (wc.wr_id == PINGPONG_RECV_WRID && pp_post_recv(ctx, 1) != 1)
			return 1;
		ctx->pending &= ~(int)wc.wr_id;
	}
	return 0;
}

static int play(struct pingpong_context *ctx, int client)
{
	const int both = PINGPONG_RECV_WRID | PINGPONG_SEND_WRID;

	ctx->pending = client ? 0 : PINGPONG_RECV_WRID;
	for (int round = 0; round < ROUNDS; round++) {
		if (client)
			memcpy(ctx->buf, &round, sizeof round);
		if (await(ctx, both) || pp_post_send(ctx))
			return 1;
		ctx->pending = both;
		if (client && (await(ctx, both) || memcmp(ctx->buf, &round, sizeof round)))
			return 1;
	}
	return await(ctx, PINGPONG_SEND_WRID);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct pingpong_context *ctx = NULL;
	int failed = 1;

	if (argc > 1 && devices)
		ctx = pp_init_ctx(devices[0], SIZE, DEPTH, PORT, 1);
	if (ctx) {
		failed = pp_post_recv(ctx, DEPTH) != DEPTH || meet(ctx, atoi(argv[1]), argv[2]) ||
			 play(ctx, argc > 2);
		failed |= pp_close_ctx(ctx);
	}
	if (devices)
		ibv_free_device_list(devices);
	printf("%s\n", failed ? "FAILED" : "passed");
	return failed;
}
