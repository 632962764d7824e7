/* One side of pp_measure, TIMES times over. Each prints a line of JSON.
 *
 *   measuring DEVICE GID_INDEX TRANSPORT TCP_PORT TIMES [HOST OP WINDOW]
 */
#include "check.h"
#include <math.h>
#include <pingpong.h>

static void figure(const char *name, double value)
{
	printf(isnan(value) ? ", \"%s\": null" : ", \"%s\": %f", name, value);
}

static void report(struct pp_session *session, int status)
{
	struct pp_result result;

	printf("{\"status\": %d, \"codes\": \"", status);
	for (int index = 0; status && pp_last_code(index); index++)
		printf("%s ", pp_last_code(index));
	putchar('"');
	if (pp_get_result(session, &result, sizeof result) == PP_OK) {
#define FIGURE(name) figure(#name, (double)result.name)
		FIGURE(exchanges), FIGURE(bytes), FIGURE(nanoseconds), FIGURE(checked), FIGURE(lost), FIGURE(mbit_per_s);
		FIGURE(min_ns), FIGURE(p50_ns), FIGURE(p99_ns), FIGURE(p999_ns), FIGURE(max_ns);
	}
	puts("}");
}

int main(int argc, char **argv)
{
	struct pp_config config;
	struct pp_session *session;

	CHECK((argc == 6 || argc == 9) && !pp_config_init(&config, sizeof config, atoi(argv[3])));
	config.device = argv[1];
	config.tcp_port = atoi(argv[4]);
	config.flags = PP_EVENTS | PP_CHECK;
	config.size = 600;
	config.iters = 200;
	CHECK(!pp_open(&config, &session) && !pp_last_code(0) && !pp_last_code(-1));
	for (int times = atoi(argv[5]); times; times--)
		report(session, pp_measure(session, argv[6], argv[6] ? atoi(argv[7]) : -1, argv[6] ? atoi(argv[8]) : 0));
	return pp_close(session);
}
