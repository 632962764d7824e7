/* A harness whose addresses carry a key and a buffer. The client writes to the server's buffer, reads
 * it back, and then sends a message to say that it has done.
 *
 *   ./one_sided [HOST]
 */
#define PINGPONG_FLAGS (PP_REMOTE_WRITE | PP_REMOTE_READ)
#define PINGPONG_DEST_FIELDS uint64_t buffer; uint32_t rkey;
#include <pingpong/rc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORT = 1, TCP_PORT = 18515, HALF = 2048, WRITE_ID = 100, READ_ID, DONE_ID };

static const char greeting[] = "written from afar";

static struct pingpong_dest *meet(struct pingpong_context *ctx, const char *host)
{
	struct pingpong_dest mine = {
		.lid = pp_get_local_lid(ctx->context, PORT),
		.qpn = (int)ctx->qp->qp_num,
		.buffer = (uintptr_t)ctx->buf,
		.rkey = ctx->mr->rkey,
	};

	return host ? pp_client_exch_dest(host, TCP_PORT, &mine) :
		      pp_server_exch_dest(ctx, PORT, IBV_MTU_1024, TCP_PORT, 0, &mine, -1);
}

static int client(struct pingpong_context *ctx, const struct pingpong_dest *server)
{
	strcpy(ctx->buf, greeting);
	return pp_connect_ctx(ctx, PORT, 0, IBV_MTU_1024, 0, server, -1) ||
	       pp_rc_post_write(ctx, WRITE_ID, 0, HALF, server->buffer, server->rkey) ||
	       pp_rc_wait_completions(ctx, 1, NULL) ||
	       pp_rc_post_read(ctx, READ_ID, HALF, HALF, server->buffer, server->rkey) ||
	       pp_rc_wait_completions(ctx, 1, NULL) || memcmp(ctx->buf, ctx->buf + HALF, HALF) ||
	       pp_rc_post_send_at(ctx, DONE_ID, 0, 1) || pp_rc_wait_completions(ctx, 1, NULL);
}

static int server(struct pingpong_context *ctx)
{
	return pp_rc_wait_completions(ctx, 1, NULL) || memcmp(ctx->buf, greeting, sizeof greeting);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	const char *host = argc > 1 ? argv[1] : NULL;
	struct pingpong_context *ctx = devices ? pp_init_ctx(devices[0], 2 * HALF, 1, PORT, 1) : NULL;
	struct pingpong_dest *theirs = NULL;
	int failed = !ctx || pp_rc_post_recv_at(ctx, DONE_ID, HALF, 1) || !(theirs = meet(ctx, host)) ||
		     (host ? client(ctx, theirs) : server(ctx));

	free(theirs);
	if (ctx)
		failed |= pp_close_ctx(ctx);
	if (devices)
		ibv_free_device_list(devices);
	printf("%s\n", failed ? "FAILED" : "passed");
	return failed;
}
