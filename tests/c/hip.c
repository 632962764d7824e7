/* A stand-in for libamdhip64.so.6, and for the export of HSA below it. gpu.h has its variables. */
#include "gpu.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, HSA_INVALID_ALLOCATION = 0x1003 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

/* As ROCm does, this cuts an allocation from a larger one, so that its dma-buf has an offset. */
#define OFFSET (64 << 10)

static __thread int current;

const char *hipGetErrorString(int error)
{
	return error == OUT_OF_MEMORY ? "out of memory" : "unknown error";
}

int hipGetDeviceCount(int *count)
{
	return (*count = count_gpus()) ? 0 : NO_DEVICE;
}

int hipDeviceGetName(char *name, int room, int device)
{
	snprintf(name, room, "HIP stand-in %d", device);
	return 0;
}

int hipDeviceGetPCIBusId(char *text, int room, int device)
{
	write_address(text, room, device);
	return 0;
}

int hipGetDevice(int *device)
{
	*device = current;
	return 0;
}

int hipSetDevice(int device)
{
	if (device < 0 || device >= count_gpus())
		return INVALID_DEVICE;
	current = device;
	return 0;
}

int hipMalloc(void **address, size_t length)
{
	char *start = allocate(OFFSET + length);

	if (!start)
		return OUT_OF_MEMORY;
	*address = start + OFFSET;
	return 0;
}

int hipFree(void *address)
{
	return release((char *)address - OFFSET) ? 0 : INVALID_VALUE;
}

int hipMemcpy(void *to, const void *from, size_t length, int kind)
{
	if (kind == HOST_TO_DEVICE)
		return copy_in(to, from, length) ? 0 : INVALID_VALUE;
	return kind == DEVICE_TO_HOST && copy_out(to, from, length) ? 0 : INVALID_VALUE;
}

int hsa_amd_portable_export_dmabuf(const void *address, size_t length, int *fd, uint64_t *offset)
{
	const struct piece *piece = find(address, length);

	if (!piece)
		return HSA_INVALID_ALLOCATION;
	*fd = dup(piece->fd);
	*offset = (const char *)address - piece->address;
	return 0;
}
