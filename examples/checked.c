/* A complete pingpong that verifies every byte.
 *
 *   cc checked.c $(pkg-config --cflags --libs pingpong) -o checked
 *   ./checked            on the server
 *   ./checked HOST       on the client
 */
#include <pingpong.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct pp_config config;
	struct pp_session *session;
	struct pp_result result;
	int failed;

	pp_config_init(&config, sizeof config, PP_RC);
	config.flags = PP_CHECK | PP_EVENTS;
	failed = pp_open(&config, &session) || pp_connect(session, argc > 1 ? argv[1] : NULL) ||
		 pp_run(session, 1000) || pp_get_result(session, &result, sizeof result);
	if (failed)
		fprintf(stderr, "%s\n", pp_last_error());
	else
		printf("%.2f us per round trip\n", result.nanoseconds / 1e3 / result.exchanges);
	if (session)
		pp_close(session);
	return failed;
}
