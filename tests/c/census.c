/* Preloaded in front of a device. From a program's first send with a payload to number CENSUS, this counts the
 * allocations that the executable itself makes, every sched_yield and every poll, and then prints them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static __typeof__(((struct ibv_context_ops *)0)->post_send) real_post_send;
static __typeof__(((struct ibv_context_ops *)0)->poll_cq) real_poll_cq;
static _Atomic long sends, allocations, yields, polls;

static void count_allocation(void *caller)
{
	Dl_info from, executable;

	if (sends && dladdr(caller, &from) && dladdr((void *)getauxval(AT_ENTRY), &executable))
		allocations += from.dli_fbase == executable.dli_fbase;
}

void *malloc(size_t size)
{
	return count_allocation(__builtin_return_address(0)), __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return count_allocation(__builtin_return_address(0)), __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
	return count_allocation(__builtin_return_address(0)), __libc_realloc(memory, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size)
{
	count_allocation(__builtin_return_address(0));
	return (*memory = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

int sched_yield(void)
{
	yields += sends > 0;
	return ((__typeof__(&sched_yield))dlsym(RTLD_NEXT, "sched_yield"))();
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **refused)
{
	if (list->num_sge && list->sg_list->length && ++sends == atol(getenv("CENSUS")))
		fprintf(stderr, "{\"allocations\": %ld, \"yields\": %ld, \"polls\": %ld}\n", allocations, yields, polls);
	return real_post_send(qp, list, refused);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *into)
{
	polls += sends > 0;
	return real_poll_cq(cq, room, into);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = ((__typeof__(&ibv_open_device))dlsym(RTLD_NEXT, "ibv_open_device"))(device);

	if (context) {
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
		real_poll_cq = context->ops.poll_cq;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}
