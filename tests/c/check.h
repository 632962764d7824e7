/* What the C tests share. Each program takes a device, a GID index and then its own arguments. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(2)))
#define EQUAL(found, expected) check_equal((long long)(found), (long long)(expected), __LINE__, #found)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void check_equal(long long found, long long expected, int line, const char *what)
{
	if (found != expected) {
		fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, what, found, expected);
		exit(2);
	}
}

static inline struct ibv_device *device_named(const char *name)
{
	static struct ibv_device **list;

	CHECK(list || (list = ibv_get_device_list(NULL)));
	for (struct ibv_device **device = list; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return *device;
	CHECK(!"the device exists");
	return NULL;
}

struct test_case {
	const char *name;
	void (*run)(void);
};

#define CASE(function) { #function, function }

static inline int run_case(const struct test_case *cases, size_t count, const char *name)
{
	for (size_t index = 0; index < count; index++)
		if (!strcmp(cases[index].name, name))
			return cases[index].run(), 0;
	CHECK(!"the case exists");
	return 2;
}
