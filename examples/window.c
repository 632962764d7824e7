/* A harness in the style of the bandwidth forks: it has a field of its own in the context, and posts a
 * window of sends at each size before it waits. The server answers each window with one byte.
 *
 *   ./window [HOST]
 */
#define PINGPONG_CONTEXT_FIELDS long windows;
#include <pingpong/rc.h>
#include <stdio.h>
#include <stdlib.h>

enum { PORT = 1, TCP_PORT = 18515, LARGEST = 65536, WINDOW = 100, DATA_ID = 100, ANSWER_ID = 101 };

/* With no GID in `mine` and -1 for its index, the library chooses one where the port needs it. */
static int meet(struct pingpong_context *ctx, const char *host)
{
	struct pingpong_dest mine = { .lid = pp_get_local_lid(ctx->context, PORT), .qpn = (int)ctx->qp->qp_num };
	struct pingpong_dest *theirs = host ? pp_client_exch_dest(host, TCP_PORT, &mine) :
					      pp_server_exch_dest(ctx, PORT, IBV_MTU_1024, TCP_PORT, 0, &mine, -1);
	int failed = !theirs || (host && pp_connect_ctx(ctx, PORT, mine.psn, IBV_MTU_1024, 0, theirs, -1));

	free(theirs);
	return failed;
}

static int send_window(struct pingpong_context *ctx, size_t size)
{
	for (int index = 0; index < WINDOW; index++)
		if (pp_rc_post_send_at(ctx, DATA_ID, 0, size))
			return 1;
	return pp_rc_wait_completions(ctx, WINDOW + 1, NULL);
}

static int answer_window(struct pingpong_context *ctx, size_t size)
{
	struct ibv_wc wc[WINDOW];

	return pp_rc_wait_completions(ctx, WINDOW, wc) || wc[0].byte_len != size ||
	       pp_rc_post_send_at(ctx, ANSWER_ID, 0, 1);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	const char *host = argc > 1 ? argv[1] : NULL;
	struct pingpong_context *ctx = devices ? pp_init_ctx(devices[0], LARGEST, WINDOW, WINDOW, PORT, 1, !host) : NULL;
	int failed = !ctx || pp_post_recv(ctx, WINDOW) != WINDOW || meet(ctx, host);

	/* Only the server's answers have no completion of their own, so its windows do not mix. */
	if (!failed && !host)
		ctx->send_flags = 0;
	for (size_t size = 1; !failed && size <= LARGEST; size *= 4, ctx->windows++)
		failed = host ? send_window(ctx, size) : answer_window(ctx, size);
	if (!failed) {
		/* The last word, so that neither closes under the other. */
		ctx->send_flags = IBV_SEND_SIGNALED;
		failed = (host && pp_rc_post_send_at(ctx, DATA_ID, 0, 0)) || pp_rc_wait_completions(ctx, 1, NULL);
	}
	if (failed)
		fprintf(stderr, "FAILED: %s\n", pp_last_error());
	else
		printf("%ld windows passed\n", ctx->windows);
	if (ctx)
		failed |= pp_close_ctx(ctx);
	if (devices)
		ibv_free_device_list(devices);
	return failed;
}
