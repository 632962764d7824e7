/* The floor for sim0: two processes, on the two cores given, pass 64 bytes each way.
 * Each copies them out of one buffer and into another, and learns of them by their last word.
 * Prints the microseconds per round trip. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WARM_UP = 1000, ROUNDS = 100000 };

struct line {
	_Alignas(128) char body[64 - sizeof(int)];
	atomic_int round;
};

char buffer[64];

static void put(struct line *line, int round)
{
	memcpy(line->body, buffer, sizeof line->body);
	atomic_store_explicit(&line->round, round, memory_order_release);
}

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
	struct line *lines = mmap(NULL, 2 * sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const pid_t child = argc == 3 && lines != MAP_FAILED ? fork() : -1;
	const int client = child > 0;
	double started = 0;
	cpu_set_t core;

	if (child < 0)
		return 1;
	CPU_ZERO(&core);
	CPU_SET(atoi(argv[1 + client]), &core);
	sched_setaffinity(0, sizeof core, &core);
	for (int round = 1; round <= WARM_UP + ROUNDS; round++) {
		if (client)
			put(&lines[1], round);
		while (atomic_load_explicit(&lines[!client].round, memory_order_acquire) != round)
			;
		memcpy(buffer, lines[!client].body, sizeof lines->body);
		if (!client)
			put(&lines[0], round);
		if (round == WARM_UP)
			started = microseconds();
	}
	if (client)
		printf("%.4f\n", (microseconds() - started) / ROUNDS);
	return client && wait(NULL) < 0;
}
