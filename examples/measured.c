/* Latency and then bandwidth, as ibv_pingpong measures them. Its server can be this program or
 * `ibv_pingpong rc --forever`.
 *
 *   ./measured [HOST]
 */
#include <pingpong.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	const char *host = argc > 1 ? argv[1] : NULL;
	struct pp_config config;
	struct pp_session *session;
	struct pp_result latency, bandwidth;
	int failed;

	pp_config_init(&config, sizeof config, PP_RC);
	config.flags = PP_CHECK | PP_EVENTS;
	failed = pp_open(&config, &session) ||
		 pp_measure(session, host, PP_OP_SEND, 1) || pp_get_result(session, &latency, sizeof latency) ||
		 pp_measure(session, host, PP_OP_SEND, 64) || pp_get_result(session, &bandwidth, sizeof bandwidth);
	if (failed) {
		fprintf(stderr, "%s\n", pp_last_error());
		for (int index = 0; pp_last_code(index); index++)
			fprintf(stderr, "code: %s\n", pp_last_code(index));
	} else if (host) {
		printf("p99 %.2f us, %.0f Mbit/s\n", latency.p99_ns / 1e3, bandwidth.mbit_per_s);
	}
	if (session)
		pp_close(session);
	return failed;
}
