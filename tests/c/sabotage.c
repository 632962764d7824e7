/* Preloaded in front of a device, to make it misbehave as SABOTAGE says:
 *
 *   a number   that call of a set-up verb fails, counting from 1
 *   iwarp      the device is iWARP, and its QPs cannot be connected
 *   no-pd      there is no protection domain to be had, and errno does not say why
 *   exact      the device refuses whatever the originals do not ask of it
 *   few-reads  the device answers 2 reads at once
 *   hardware   the device has the vendor ID of a real adapter
 *   tell-qps   standard error shows each QP's inline space, its limit on reads and how it resends
 *   tell-paths standard error shows the partition and the path of each QP
 *   tell-posts standard error shows whether each list that was taken is inline
 *   tell-regions standard error shows whether each region has relaxed ordering
 *   no-reset   a QP cannot be reset
 *   late       no completion shows until some polls after a QP is put in error, nor does its PSN move
 *   no-uc      the device has no UC
 *   only-sends the device refuses every other request
 *   mute-rc    an RC QP takes requests and does nothing about them
 *   tiny-cq    a CQ has one entry, whatever was asked for
 *   slow-start a QP takes a second to reach RTS
 *   slow-rtr   a QP takes a while to begin receiving
 *   no-ipv6    the kernel has no IPv6
 *   open-once  the device cannot be opened a second time
 *   corrupt    the tenth request with a payload carries wrong bytes
 *   swallow    the tenth receive never completes
 *   lose-large nor does the first one of a megabyte or more
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#undef ibv_reg_mr
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int asked(const char *what)
{
	return !strcmp(getenv("SABOTAGE"), what);
}

static int fails(void)
{
	static int calls;

	return ++calls == atoi(getenv("SABOTAGE")) && (errno = ENOMEM);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = REAL(ibv_get_device_list)(count);

	for (int index = 0; asked("iwarp") && list[index]; index++)
		list[index]->transport_type = IBV_TRANSPORT_IWARP;
	return list;
}

static struct ibv_context_ops real_ops;

static int post_corrupted(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	static int payloads;

	for (struct ibv_send_wr *request = list; request; request = request->next) {
		/* On iWARP, sends among writes only announce them. */
		if (!request->num_sge || (list->opcode == IBV_WR_RDMA_WRITE && request->opcode == IBV_WR_SEND) || ++payloads != 10)
			continue;
		if (request->opcode == IBV_WR_RDMA_READ)
			request->wr.rdma.remote_addr++;
		else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
			request->wr.atomic.compare_add++;
		else
			((char *)(uintptr_t)request->sg_list->addr)[request->sg_list->length - 1] ^= 1;
	}
	return real_ops.post_send(qp, list, refused);
}

static int post_only_sends(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	if (list->opcode == IBV_WR_SEND || list->opcode == IBV_WR_SEND_WITH_IMM)
		return real_ops.post_send(qp, list, refused);
	*refused = list;
	return EOPNOTSUPP;
}

static int post_unless_rc(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	return qp->qp_type == IBV_QPT_RC ? 0 : real_ops.post_send(qp, list, refused);
}

static int post_telling(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	int status = real_ops.post_send(qp, list, refused);

	if (!status && list->num_sge && list->sg_list->length)
		fputs(list->send_flags & IBV_SEND_INLINE ? "inline\n" : "fetched\n", stderr);
	return status;
}

static int poll_swallowing(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	static int receives;
	int polled = real_ops.poll_cq(cq, room, wc), kept = 0;

	for (int index = 0; index < polled; index++)
		if (!(wc[index].opcode & IBV_WC_RECV) || ++receives != 10)
			wc[kept++] = wc[index];
	return polled < 0 ? polled : kept;
}

static int poll_losing_large(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	static int large;
	int polled = real_ops.poll_cq(cq, room, wc), kept = 0;

	for (int index = 0; index < polled; index++)
		if (!(wc[index].opcode & IBV_WC_RECV) || wc[index].byte_len < 1 << 20 || large++)
			wc[kept++] = wc[index];
	return polled < 0 ? polled : kept;
}

static int in_error, first_psn;

static int poll_late(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	static int polls;

	return in_error && (polls > 10 || ++polls > 10) ? real_ops.poll_cq(cq, room, wc) : 0;
}

static struct verbs_context real_table;

static struct ibv_cq_ex *create_cq_exactly(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = attr->wc_flags & ~IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? NULL : real_table.create_cq_ex(context, attr);

	if (cq)
		cq->read_byte_len = cq->read_qp_num = cq->read_imm_data = NULL;
	return cq;
}

static int is_exact(struct ibv_qp_cap cap)
{
	return cap.max_send_wr == 1 && !cap.max_inline_data;
}

static struct ibv_qp *create_qp_exactly(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return is_exact(attr->cap) && attr->send_ops_flags == IBV_QP_EX_WITH_SEND ? real_table.create_qp_ex(context, attr) : NULL;
}

static int query_altered(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			 struct ibv_device_attr_ex *attr, size_t size)
{
	int status = real_table.query_device_ex(context, input, attr, size);

	if (asked("few-reads"))
		attr->orig_attr.max_qp_rd_atom = 2;
	if (asked("hardware"))
		attr->orig_attr.vendor_id = 0x2c9;
	return status;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	static int opened;
	struct ibv_context *context = fails() || (asked("open-once") && opened++) ? NULL : REAL(ibv_open_device)(device);

	if (context) {
		real_ops = context->ops;
		struct verbs_context *table = (void *)((char *)context - offsetof(struct verbs_context, context));

		real_table = *table;
		if (asked("exact")) {
			table->create_cq_ex = create_cq_exactly;
			table->create_qp_ex = create_qp_exactly;
		}
		if (asked("few-reads") || asked("hardware"))
			table->query_device_ex = query_altered;
		if (asked("corrupt"))
			context->ops.post_send = post_corrupted;
		if (asked("only-sends"))
			context->ops.post_send = post_only_sends;
		if (asked("mute-rc"))
			context->ops.post_send = post_unless_rc;
		if (asked("tell-posts"))
			context->ops.post_send = post_telling;
		if (asked("swallow"))
			context->ops.poll_cq = poll_swallowing;
		if (asked("lose-large"))
			context->ops.poll_cq = poll_losing_large;
		if (asked("late"))
			context->ops.poll_cq = poll_late;
	}
	return context;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return fails() ? NULL : REAL(ibv_create_comp_channel)(context);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return fails() || asked("no-pd") ? NULL : REAL(ibv_alloc_pd)(context);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	if (asked("tell-regions"))
		fprintf(stderr, "region strict\n");
	return fails() ? NULL : REAL(ibv_reg_mr)(pd, address, length, access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	/* In libibverbs, ibv_reg_mr may call this too. */
	int is_relaxed = access & IBV_ACCESS_RELAXED_ORDERING;

	if (is_relaxed && asked("tell-regions"))
		fprintf(stderr, "region relaxed\n");
	return is_relaxed && fails() ? NULL : REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cookie, struct ibv_comp_channel *channel, int vector)
{
	return fails() ? NULL : REAL(ibv_create_cq)(context, asked("tiny-cq") ? 1 : entries, cookie, channel, vector);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	return fails() ? NULL : REAL(ibv_create_srq)(pd, attr);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (asked("tell-qps"))
		fprintf(stderr, "inline %u\n", attr->cap.max_inline_data);
	if (asked("exact") && !is_exact(attr->cap))
		return NULL;
	if (asked("no-uc") && attr->qp_type == IBV_QPT_UC)
		return errno = EOPNOTSUPP, NULL;
	/* For good, since a refusal is followed by a smaller request. */
	static int refused;

	if (refused || (refused = fails()))
		return errno = ENOMEM, NULL;
	return REAL(ibv_create_qp)(pd, attr);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (asked("tell-qps") && mask & IBV_QP_MAX_QP_RD_ATOMIC)
		fprintf(stderr, "reads %u\ntimeout %u, retries %u\n", attr->max_rd_atomic, attr->timeout, attr->retry_cnt);
	if (asked("tell-paths") && mask & IBV_QP_PKEY_INDEX)
		fprintf(stderr, "partition %u\n", attr->pkey_index);
	if (asked("tell-paths") && mask & IBV_QP_AV)
		fprintf(stderr, "path: MTU %u, flow %u, hops %u\n", 128u << attr->path_mtu, attr->ah_attr.grh.flow_label,
			attr->ah_attr.grh.hop_limit);
	/* The software device has one partition, which here stands for every index. */
	if (asked("tell-paths"))
		attr->pkey_index = 0;
	if ((asked("iwarp") && attr->qp_state == IBV_QPS_RTR) || (asked("no-reset") && attr->qp_state == IBV_QPS_RESET))
		return EINVAL;
	if (asked("late")) {
		in_error |= attr->qp_state == IBV_QPS_ERR;
		first_psn = mask & IBV_QP_RQ_PSN ? (int)attr->rq_psn : first_psn;
	}
	if (asked("slow-rtr") && attr->qp_state == IBV_QPS_RTR)
		usleep(300000);
	if (asked("slow-start") && attr->qp_state == IBV_QPS_RTS)
		sleep(1);
	return fails() ? ENOMEM : REAL(ibv_modify_qp)(qp, attr, mask);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *made)
{
	int status = REAL(ibv_query_qp)(qp, attr, mask, made);

	if (asked("late") && !in_error)
		attr->rq_psn = (uint32_t)first_psn;
	return status;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return fails() ? NULL : REAL(ibv_create_ah)(pd, attr);
}

int socket(int domain, int type, int protocol)
{
	if (asked("no-ipv6") && domain == AF_INET6)
		return errno = EAFNOSUPPORT, -1;
	return REAL(socket)(domain, type, protocol);
}
