/* Finds a device as NCCL does: through its own dlopen. It is not linked with libibverbs.
 *
 *   lookup LIBRARY
 */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	struct ibv_device **(*list)(int *);
	struct ibv_context *(*open)(struct ibv_device *), *context;

	CHECK(library && (list = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1")));
	CHECK((open = dlsym(library, "ibv_open_device")) && (context = open(list(NULL)[0])));
	CHECK(dlsym(library, "ibv_wc_status_str") && !dlsym(library, "ibv_absent") && dlerror());
	/* What comes next after this program is sim0, unless sim0 is taken for the one that asks. */
	CHECK(dlsym(RTLD_NEXT, "ibv_open_device") == open && dlvsym(RTLD_NEXT, "absent", "1") == NULL);
	CHECK(!dlsym(dlopen("libm.so.6", RTLD_NOW), "ibv_open_device"));
	puts(context->device->name);
}
