/*
 * The memory of the stand-in GPU drivers. As on a GPU, the CPU cannot touch it: each address has no
 * access, and a memfd has the bytes. That memfd is also the dma-buf.
 *
 *   GPUS        the GPUs' PCI addresses, with commas between them (default one that sysfs lacks)
 *   GPU_FLAWS   words for what is wrong, which each driver lists
 *   GPU_COPIED  a file to which each copy out of a GPU appends its length
 *
 * If the library is preloaded, it also stands in for peermem.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ADDRESS_LENGTH 12

static struct piece {
	char *address, *bytes;
	size_t length;
	int fd;
	struct piece *next;
} *pieces;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int has_flaw(const char *word)
{
	return getenv("GPU_FLAWS") && strstr(getenv("GPU_FLAWS"), word);
}

static const char *addresses(void)
{
	return getenv("GPUS") ? getenv("GPUS") : "fffe:fe:00.0";
}

static int count_gpus(void)
{
	return (strlen(addresses()) + 1) / (ADDRESS_LENGTH + 1);
}

static void write_address(char *text, int room, int gpu)
{
	snprintf(text, room, "%.*s", ADDRESS_LENGTH, addresses() + gpu * (ADDRESS_LENGTH + 1));
}

static void *allocate(size_t length)
{
	struct piece *piece = malloc(sizeof *piece);

	piece->length = length;
	piece->fd = memfd_create("gpu", MFD_CLOEXEC);
	if (has_flaw("full") || ftruncate(piece->fd, length)) {
		close(piece->fd);
		free(piece);
		return NULL;
	}
	piece->address = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	piece->bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, piece->fd, 0);
	pthread_mutex_lock(&lock);
	piece->next = pieces;
	pieces = piece;
	pthread_mutex_unlock(&lock);
	return piece->address;
}

/* Returns whether the address was allocated. */
static int release(void *address)
{
	struct piece **link = &pieces, *piece;

	pthread_mutex_lock(&lock);
	while (*link && (*link)->address != address)
		link = &(*link)->next;
	if ((piece = *link))
		*link = piece->next;
	pthread_mutex_unlock(&lock);
	if (!piece)
		return 0;
	munmap(piece->address, piece->length);
	munmap(piece->bytes, piece->length);
	close(piece->fd);
	free(piece);
	return 1;
}

static struct piece *find(const void *start, size_t length)
{
	const char *address = start;
	struct piece *piece;

	pthread_mutex_lock(&lock);
	for (piece = pieces; piece; piece = piece->next)
		if (address >= piece->address && address + length <= piece->address + piece->length)
			break;
	pthread_mutex_unlock(&lock);
	return piece;
}

/* Returns where the CPU can reach that range, or NULL if it is not a GPU's. */
static char *behind(const void *address, size_t length)
{
	const struct piece *piece = find(address, length);

	return piece ? piece->bytes + ((const char *)address - piece->address) : NULL;
}

static int copy_in(void *to, const void *from, size_t length)
{
	return behind(to, length) && memcpy(behind(to, length), from, length);
}

static int copy_out(void *to, const void *from, size_t length)
{
	FILE *log = getenv("GPU_COPIED") ? fopen(getenv("GPU_COPIED"), "a") : NULL;

	if (log) {
		fprintf(log, "%zu\n", length);
		fclose(log);
	}
	if (!behind(from, length))
		return 0;
	memcpy(to, behind(from, length), length);
	if (has_flaw("corrupts") && length)
		((char *)to)[length - 1] ^= 1;
	return 1;
}

#undef ibv_reg_mr
#define NEXT(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	char *bytes = behind(address, length);

	return NEXT(ibv_reg_mr_iova2)(pd, bytes ? bytes : address, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	if (behind(address, length))
		return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
	return NEXT(ibv_reg_mr)(pd, address, length, access);
}
