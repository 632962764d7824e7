/* Preloaded under callgrind, this stops the count inside the device, and makes each poll wait for
 * a completion. What is left is a program's own work, without its idle polls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <time.h>
#include <valgrind/callgrind.h>

static struct ibv_context_ops real;

#define UNCOUNTED(statement) \
	int result; \
	CALLGRIND_TOGGLE_COLLECT; \
	statement; \
	CALLGRIND_TOGGLE_COLLECT; \
	return result

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

/* A stream polls on after its last completion, so the wait has a limit, and is short after that. */
static int wait_for_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	static int count = 1;
	const double end = seconds() + (count ? 0.2 : 0.001);

	while (!(count = real.poll_cq(cq, room, wc)) && seconds() < end) {}
	return count;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	UNCOUNTED(result = wait_for_cq(cq, room, wc));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	UNCOUNTED(result = real.post_send(qp, list, refused));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **refused)
{
	UNCOUNTED(result = real.post_recv(qp, list, refused));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **refused)
{
	UNCOUNTED(result = real.post_srq_recv(srq, list, refused));
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = ((__typeof__(&ibv_open_device))dlsym(RTLD_NEXT, "ibv_open_device"))(device);

	if (context) {
		real = context->ops;
		context->ops.poll_cq = poll_cq;
		context->ops.post_send = post_send;
		context->ops.post_recv = post_recv;
		context->ops.post_srq_recv = post_srq_recv;
	}
	return context;
}
