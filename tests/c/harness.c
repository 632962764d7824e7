/* A legacy harness for the transport named by -DRC, -DUC, -DUD or -DSRQ.
 *
 *   harness DEVICE GID_INDEX FLAGS TCP_PORT ITERS [HOST]
 *
 * With UNSET_GID in the environment, each byte of its GID is that number.
 */
#include "check.h"

static unsigned flags;
#define PINGPONG_FLAGS flags

#if defined RC
#include <pingpong/rc.h>
#elif defined UC
#include <pingpong/uc.h>
#elif defined UD
#include <pingpong/ud.h>
#else
#include <pingpong/srq.h>
#endif

#ifdef SRQ
enum { QPS = 16, DESTS = MAX_QP };
#define QP(index) ctx->qp[index]
#define PENDING(index) ctx->pending[index]
#define INIT(device) pp_init_ctx(device, 4096, QPS, 20, 1, 1)
#define SERVE() pp_server_exch_dest(ctx, 1, IBV_MTU_1024, port, 0, mine, gid_index)
#define CONNECT() pp_connect_ctx(ctx, 1, IBV_MTU_1024, 0, mine, theirs, gid_index)
#define SEND(index) pp_post_send(ctx, index)
#define CLOSE() pp_close_ctx(ctx, QPS)
#else
enum { QPS = 1, DESTS = 1 };
#define QP(index) ctx->qp
#define PENDING(index) ctx->pending
#define CLOSE() pp_close_ctx(ctx)
#ifdef UD
#define INIT(device) pp_init_ctx(device, 1024, 20, 1, 1)
#define SERVE() pp_server_exch_dest(ctx, 1, port, 0, mine, gid_index)
#define CONNECT() pp_connect_ctx(ctx, 1, mine->psn, 0, theirs, gid_index)
#define SEND(index) pp_post_send(ctx, theirs->qpn)
#else
#define INIT(device) pp_init_ctx(device, 4096, 20, 1, 1)
#define SERVE() pp_server_exch_dest(ctx, 1, pp_mtu_to_enum(1024), port, 0, mine, gid_index)
#define CONNECT() pp_connect_ctx(ctx, 1, mine->psn, IBV_MTU_1024, 0, theirs, gid_index)
#define SEND(index) pp_post_send(ctx)
#endif
#endif

static void play(struct pingpong_context *ctx, struct pingpong_dest *theirs, int iters, int client)
{
	int done[3] = { 0 };

	(void)theirs;
	for (int qp = 0; qp < QPS; qp++) {
		PENDING(qp) = PINGPONG_RECV_WRID | (client ? PINGPONG_SEND_WRID : 0);
		CHECK(!client || !SEND(qp));
	}
	while (done[PINGPONG_RECV_WRID] < iters || done[PINGPONG_SEND_WRID] < iters) {
		struct ibv_wc wc;
		int qp = 0;

		EQUAL(pp_wait(ctx->cq, &wc, 1, 20000), 1);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		while (QP(qp)->qp_num != wc.qp_num)
			qp++;
		done[wc.wr_id]++;
		CHECK(wc.wr_id == PINGPONG_SEND_WRID || pp_post_recv(ctx, 1) == 1);
		PENDING(qp) &= ~(int)wc.wr_id;
		if (!PENDING(qp) && done[PINGPONG_SEND_WRID] < iters) {
			EQUAL(SEND(qp), 0);
			PENDING(qp) = PINGPONG_RECV_WRID | PINGPONG_SEND_WRID;
		}
	}
}

int main(int argc, char **argv)
{
	static struct pingpong_dest mine[DESTS];
	struct pingpong_dest *theirs;
	struct pingpong_context *ctx;
	int failed;

	CHECK(argc >= 6);
	const int gid_index = atoi(argv[2]), port = atoi(argv[4]);
	const char *host = argv[6];

	flags = (unsigned)atoi(argv[3]);
	if (!(ctx = INIT(device_named(argv[1]))))
		return 1;
	EQUAL(pp_post_recv(ctx, ctx->rx_depth), 20);
	EQUAL(pp_get_port_info(ctx->context, 1, &ctx->portinfo), 0);
	for (int qp = 0; qp < QPS; qp++) {
		mine[qp] = (struct pingpong_dest){ .lid = ctx->portinfo.lid, .qpn = (int)QP(qp)->qp_num, .psn = 77 + qp };
		CHECK(gid_index < 0 || !ibv_query_gid(ctx->context, 1, gid_index, &mine[qp].gid));
		if (getenv("UNSET_GID"))
			memset(&mine[qp].gid, atoi(getenv("UNSET_GID")), sizeof mine[qp].gid);
	}
	theirs = host ? pp_client_exch_dest(host, port, mine) : SERVE();
	failed = !theirs || (host && CONNECT());
	if (!failed)
		play(ctx, theirs, atoi(argv[5]), host != NULL);
	free(theirs);
	return CLOSE() || failed;
}
