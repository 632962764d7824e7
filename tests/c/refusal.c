/* Harnesses post receives until one is refused, so a refusal must cost no more than a post.
 *
 *   refusal DEVICE GID_INDEX
 */
#include "check.h"
#include <pingpong/rc.h>

void *__libc_malloc(size_t);
static _Thread_local long allocations;

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

int main(int argc, char **argv)
{
	struct pingpong_context *ctx;

	CHECK(argc == 3 && (ctx = pp_init_ctx(device_named(argv[1]), 8, 4, 1, 0)));
	CHECK(pp_post_recv(ctx, 100000) < 100000);
	allocations = 0;
	EQUAL(pp_post_recv(ctx, 1), 0);
	CHECK(pp_rc_post_recv_at(ctx, 1, 0, 8));
	EQUAL(allocations, 0);
	CHECK(strstr(pp_last_error(), "ibv_post_recv") && !strcmp(pp_last_code(0), "verb_failed"));
	return pp_close_ctx(ctx);
}
