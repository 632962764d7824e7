/* A session on the second of two GPUs, against one in host memory.
 *
 *   gpu DEVICE GID_INDEX
 */
#include "check.h"
#include <pingpong.h>
#include <pthread.h>
#include <stddef.h>

static void *serve(void *session)
{
	CHECK(!pp_connect(session, NULL) && !pp_run(session, PP_CONFIGURED_ITERS));
	return NULL;
}

int main(int argc, char **argv)
{
	struct pp_config config;
	struct pp_session *server, *client;
	pthread_t thread;
	int number = -1;

	CHECK(argc == 3 && !pp_config_init(&config, sizeof config, PP_RC) && !config.gpu);
	config.device = argv[1];
	config.gid_index = atoi(argv[2]);
	config.flags = PP_EVENTS | PP_CHECK;
	config.tcp_port = 0;
	config.iters = 20;

	config.gpu = "first";
	CHECK(pp_open(&config, &server) && !strcmp(pp_last_code(0), "bad_value"));
	config.gpu = "2";
	CHECK(pp_open(&config, &server) && !strcmp(pp_last_code(0), "no_such_gpu"));

	/* A program from before that field has a shorter struct, and gets no GPU. */
	config.struct_size = offsetof(struct pp_config, gpu);
	CHECK(!pp_open(&config, &server) && pp_session_gpu(server, &number) == PP_GPU_NONE && number == -1);
	config.struct_size = sizeof config;

	config.gpu = "1";
	config.tcp_port = pp_listen(server);
	CHECK(!pp_open(&config, &client) && pp_session_gpu(client, &number) > PP_GPU_NONE && number == 1);
	CHECK(!pthread_create(&thread, NULL, serve, server));
	CHECK(!pp_connect(client, "localhost") && !pp_run(client, PP_CONFIGURED_ITERS));
	CHECK(!pthread_join(thread, NULL) && pp_session_gpu(NULL, NULL) < 0);
	return pp_close(client) || pp_close(server);
}
