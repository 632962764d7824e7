/* Preloaded in front of sim0, this is a device whose RDMA writes and reads complete at once, so that
 * a run is as fast as the program is. A write goes nowhere. The first read of an address goes to the
 * peer, and each later one is a copy of that answer. Every other request goes to the peer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { COMPLETIONS = 4096, ANSWERS = 4096 };

struct answer {
	uint64_t address;
	void *bytes;
};

static struct ibv_context_ops real;

/* A thread has one CQ and one peer's buffer. */
static __thread struct ibv_wc completions[COMPLETIONS];
static __thread unsigned added, taken;
static __thread struct answer answers[ANSWERS];
/* From the first write or read on, all completions are ours, so that they stay in order. */
static __thread bool is_streaming;

static void complete(const struct ibv_qp *qp, uint64_t id)
{
	completions[added++ % COMPLETIONS] = (struct ibv_wc){ .wr_id = id, .qp_num = qp->qp_num };
}

/* Has the real device carry out one request, and waits for that. */
static void carry_out(struct ibv_qp *qp, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;
	struct ibv_wc wc;

	request.next = NULL;
	request.send_flags |= IBV_SEND_SIGNALED;
	if (real.post_send(qp, &request, &refused))
		abort();
	while (!real.poll_cq(qp->send_cq, 1, &wc)) {}
	if (wc.status != IBV_WC_SUCCESS)
		abort();
}

static void fetch(struct ibv_qp *qp, const struct ibv_send_wr *read)
{
	const uint64_t address = read->wr.rdma.remote_addr;
	const size_t length = read->sg_list->length;
	void *into = (void *)(uintptr_t)read->sg_list->addr;
	unsigned place = address / length % ANSWERS;

	while (answers[place].bytes && answers[place].address != address)
		place = (place + 1) % ANSWERS;
	if (answers[place].bytes) {
		memcpy(into, answers[place].bytes, length);
		return;
	}
	carry_out(qp, *read);
	answers[place] = (struct answer){ address, memcpy(malloc(length), into, length) };
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	if (!is_streaming && list->opcode != IBV_WR_RDMA_WRITE && list->opcode != IBV_WR_RDMA_READ)
		return real.post_send(qp, list, refused);
	is_streaming = true;
	for (; list; list = list->next) {
		if (list->opcode == IBV_WR_RDMA_READ)
			fetch(qp, list);
		else if (list->opcode != IBV_WR_RDMA_WRITE)
			carry_out(qp, *list);
		if (list->send_flags & IBV_SEND_SIGNALED)
			complete(qp, list->wr_id);
	}
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	int count = 0;

	if (!is_streaming)
		return real.poll_cq(cq, room, wc);
	while (count < room && taken != added)
		wc[count++] = completions[taken++ % COMPLETIONS];
	return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = ((__typeof__(&ibv_open_device))dlsym(RTLD_NEXT, "ibv_open_device"))(device);

	if (context) {
		real = context->ops;
		context->ops.poll_cq = poll_cq;
		context->ops.post_send = post_send;
	}
	return context;
}
