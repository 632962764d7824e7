/*
 * A stand-in for libcuda.so.1, with an Ampere's need for a flush. gpu.h has its variables. Besides
 * "full" and "corrupts", its flaws are "mismatch", "old", "closed" and "geforce".
 */
#include "gpu.h"
#include <ctype.h>

enum {
	INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
	NOT_SUPPORTED = 801, DRIVER_MISMATCH = 803,
};

/* A context is its GPU's number plus 1. */
static __thread void *contexts[8];
static __thread int depth, has_flushed;

#define NEED(condition, error) do { if (!(condition)) return error; } while (0)
#define NEED_CONTEXT() NEED(contexts[depth], INVALID_CONTEXT)
#define POINTER(address) ((void *)(uintptr_t)(address))

int cuInit(unsigned flags)
{
	NEED(!flags, INVALID_VALUE);
	NEED(!has_flaw("mismatch"), DRIVER_MISMATCH);
	return count_gpus() ? 0 : NO_DEVICE;
}

int cuGetErrorString(int error, const char **text)
{
	*text = error == OUT_OF_MEMORY ? "out of memory" : NULL;
	return *text ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
	*count = count_gpus();
	return 0;
}

int cuDeviceGet(int *device, int number)
{
	*device = number;
	return number >= 0 && number < count_gpus() ? 0 : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int room, int device)
{
	snprintf(name, room, "Stand-in %d", device);
	return 0;
}

int cuDeviceGetPCIBusId(char *text, int room, int device)
{
	for (write_address(text, room, device); *text; text++)
		*text = toupper(*text);
	return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	enum { GPUDIRECT = 116, FLUSH_OPTIONS = 117, DMA_BUF = 124 };

	NEED(device < count_gpus(), INVALID_DEVICE);
	NEED(attribute != DMA_BUF || !has_flaw("old"), INVALID_VALUE);
	*value = attribute == FLUSH_OPTIONS ||
		 (!has_flaw("geforce") && (attribute == GPUDIRECT || (attribute == DMA_BUF && !has_flaw("closed"))));
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	*context = POINTER(device + 1);
	return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
	NEED(context && depth < 7, INVALID_VALUE);
	contexts[++depth] = context;
	return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
	NEED(depth, INVALID_CONTEXT);
	*context = contexts[depth--];
	return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t length)
{
	NEED_CONTEXT();
	NEED(length, INVALID_VALUE);
	return (*address = (uintptr_t)allocate(length)) ? 0 : OUT_OF_MEMORY;
}

int cuMemFree_v2(uint64_t address)
{
	NEED_CONTEXT();
	return release(POINTER(address)) ? 0 : INVALID_VALUE;
}

int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
	return attribute == 6 && *(const unsigned *)value == 1 && find(POINTER(address), 1) ? 0 : INVALID_VALUE;
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t length)
{
	NEED_CONTEXT();
	return copy_in(POINTER(to), from, length) ? 0 : INVALID_VALUE;
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
	NEED_CONTEXT();
	NEED(target == 0 && (scope == 100 || scope == 200), INVALID_VALUE);
	has_flushed = 1;
	return 0;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t length)
{
	NEED_CONTEXT();
	NEED(copy_out(to, POINTER(from), length), INVALID_VALUE);
	/* Without a flush, the adapter's writes may not have landed. */
	if (!has_flushed)
		memset(to, 0, length);
	has_flushed = 0;
	return 0;
}

int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t length, int kind, uint64_t flags)
{
	const struct piece *piece = find(POINTER(address), 1);
	const size_t page = sysconf(_SC_PAGESIZE);

	NEED_CONTEXT();
	NEED(!has_flaw("closed") && !has_flaw("geforce"), NOT_SUPPORTED);
	NEED(piece && piece->address == POINTER(address) && length % page == 0, INVALID_VALUE);
	NEED(length < piece->length + page && kind == 1 && !flags, INVALID_VALUE);
	*(int *)handle = dup(piece->fd);
	return 0;
}

/* The rest is only for perftest, which judges this stand-in. */

int cuDriverGetVersion(int *version)
{
	*version = 12080;
	return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device)
{
	(void)flags;
	cuDevicePrimaryCtxRetain(context, device);
	return cuCtxPushCurrent_v2(*context);
}

int cuCtxSetCurrent(void *context)
{
	contexts[depth] = context;
	return 0;
}

int cuCtxDestroy_v2(void *context)
{
	return contexts[depth] == context ? cuCtxPopCurrent_v2(&context) : 0;
}

static int unsupported(void)
{
	return NOT_SUPPORTED;
}

int cuGetProcAddress(const char *name, void **function)
{
	void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	char newer[80];

	snprintf(newer, sizeof newer, "%s_v2", name);
	if (!(*function = dlsym(self, newer)) && !(*function = dlsym(self, name)))
		*function = unsupported;
	return 0;
}
