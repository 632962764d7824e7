/* Times each posting function of libpingpong beside the verb that it wraps. The device's own
 * functions are replaced by ones that return at once, so that only the caller's work is left. */
#include <pingpong/rc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 5000000, BYTES = 64, RUNS = 5 };

static struct pp_rc_context *ctx;

static int accept_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	(void)qp, (void)list, (void)refused;
	return 0;
}

static int accept_receive(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **refused)
{
	(void)qp, (void)list, (void)refused;
	return 0;
}

static int complete_one(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	(void)cq, (void)room;
	wc->status = IBV_WC_SUCCESS;
	return 1;
}

static int post(enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { (uintptr_t)ctx->buf, BYTES, ctx->mr->lkey };
	struct ibv_send_wr *refused, request = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = ctx->send_flags,
	};

	return ibv_post_send(ctx->qp, &request, &refused);
}

static int verb_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)ctx->buf, BYTES, ctx->mr->lkey };
	struct ibv_recv_wr *refused, request = { .sg_list = &sge, .num_sge = 1 };

	return ibv_post_recv(ctx->qp, &request, &refused);
}

static struct ibv_wc wc;
static int verb_send(void) { return post(IBV_WR_SEND); }
static int verb_write(void) { return post(IBV_WR_RDMA_WRITE); }
static int verb_read(void) { return post(IBV_WR_RDMA_READ); }
static int verb_poll(void) { return ibv_poll_cq(ctx->cq, 1, &wc) - 1; }
static int our_send(void) { return pp_post_send(ctx); }
static int our_receive(void) { return pp_post_recv(ctx, 1) - 1; }
static int our_send_at(void) { return pp_rc_post_send_at(ctx, 0, 0, BYTES); }
static int our_receive_at(void) { return pp_rc_post_recv_at(ctx, 0, 0, BYTES); }
static int our_write(void) { return pp_rc_post_write(ctx, 0, 0, BYTES, 0, 0); }
static int our_read(void) { return pp_rc_post_read(ctx, 0, 0, BYTES, 0, 0); }
static int our_wait(void) { return pp_wait(ctx->cq, &wc, 1, 1000) - 1; }
static int our_wait_completions(void) { return pp_rc_wait_completions(ctx, 1, &wc) < 0; }

/* Returns the nanoseconds of one call, in the best of several runs. */
static double time_of(int (*volatile call)(void))
{
	double best = 1e9;

	for (int run = 0; run < RUNS; run++) {
		const clock_t started = clock();

		for (int done = 0; done < CALLS; done++)
			if (call())
				exit(1);
		const double each = 1e9 * (clock() - started) / CLOCKS_PER_SEC / CALLS;
		best = each < best ? each : best;
	}
	return best;
}

int main(void)
{
	static const struct {
		const char *name, *verb_name;
		int (*ours)(void), (*verb)(void);
	} rows[] = {
		{ "pp_post_send", "ibv_post_send", our_send, verb_send },
		{ "pp_post_recv", "ibv_post_recv", our_receive, verb_receive },
		{ "pp_rc_post_send_at", "ibv_post_send", our_send_at, verb_send },
		{ "pp_rc_post_recv_at", "ibv_post_recv", our_receive_at, verb_receive },
		{ "pp_rc_post_write", "ibv_post_send", our_write, verb_write },
		{ "pp_rc_post_read", "ibv_post_send", our_read, verb_read },
		{ "pp_wait", "ibv_poll_cq", our_wait, verb_poll },
		{ "pp_rc_wait_completions", "ibv_poll_cq", our_wait_completions, verb_poll },
	};
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !devices[0] || !(ctx = pp_init_ctx(devices[0], BYTES, 1, 1, 0)))
		return 1;
	ctx->context->ops.post_send = accept_send;
	ctx->context->ops.post_recv = accept_receive;
	ctx->context->ops.poll_cq = complete_one;
	puts("\n| Function | Verb | Ours (ns) | The verb's (ns) |\n|---|---|---|---|");
	for (size_t row = 0; row < sizeof rows / sizeof *rows; row++)
		printf("| `%s` | `%s` | %.1f | %.1f |\n", rows[row].name, rows[row].verb_name,
		       time_of(rows[row].ours), time_of(rows[row].verb));
	return 0;
}
