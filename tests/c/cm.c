/* What librdmacm's users may count on. Every device gets the same cases.
 *
 *   cm DEVICE GID_INDEX CASE
 */
#include "check.h"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sockaddr_in here = { .sin_family = AF_INET };
static struct rdma_cm_id *listener, *caller, *callee;
static struct rdma_cm_event seen;
static char private[256];

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	CHECK(channel && !rdma_create_id(channel, &id, NULL, space));
	return id;
}

static void hear(struct rdma_cm_id *id, enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;

	CHECK(poll(&(struct pollfd){ id->channel->fd, POLLIN, 0 }, 1, 20000) == 1 && !rdma_get_cm_event(id->channel, &event));
	seen = *event;
	memset(private, 0, sizeof private);
	if (seen.param.conn.private_data)
		memcpy(private, seen.param.conn.private_data, seen.param.conn.private_data_len);
	EQUAL(rdma_ack_cm_event(event), 0);
	EQUAL(seen.event, expected);
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 2, 2, 1, 1, 0 }, .qp_type = id->qp_type };

	EQUAL(rdma_create_qp(id, NULL, &attr), 0);
}

static void start_listening(enum rdma_port_space space)
{
	here.sin_port = 0;
	CHECK(!rdma_bind_addr(listener = new_id(space), (struct sockaddr *)&here) && !rdma_listen(listener, 1));
	CHECK(listener->verbs && (here.sin_port = rdma_get_src_port(listener)));
}

static void call(enum rdma_port_space space)
{
	struct rdma_conn_param asked = { "hello", 6, .responder_resources = 1, .initiator_depth = 3, .retry_count = 5, .rnr_retry_count = 2 };
	struct rdma_conn_param too_much = { private, 181, .responder_resources = 0 };

	EQUAL(rdma_resolve_addr(caller = new_id(space), NULL, (struct sockaddr *)&here, 2000), 0);
	hear(caller, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(rdma_connect(caller, &asked) && errno == EINVAL && !rdma_resolve_route(caller, 2000));
	hear(caller, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(caller);
	CHECK(rdma_connect(caller, &too_much) && errno == EINVAL && !rdma_connect(caller, &asked));
}

static void take_request(void)
{
	hear(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(seen.listen_id == listener && !strcmp(private, "hello"));
	give_qp(callee = seen.id);
}

static void connecting(void)
{
	struct rdma_conn_param granted = { "welcome", 8, .responder_resources = 2, .initiator_depth = 1, .rnr_retry_count = 4 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr near, far;

	start_listening(RDMA_PS_TCP);
	call(RDMA_PS_TCP);
	take_request();
	CHECK(seen.param.conn.responder_resources == 3 && seen.param.conn.initiator_depth == 1 && seen.param.conn.private_data_len == 56);
	CHECK(rdma_get_dst_port(callee) == rdma_get_src_port(caller) && !rdma_accept(callee, &granted));
	hear(caller, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!strcmp(private, "welcome") && seen.param.conn.initiator_depth == 2 && seen.param.conn.private_data_len == 196);
	hear(callee, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!ibv_query_qp(caller->qp, &near, 0x1fffff, &init) && !ibv_query_qp(callee->qp, &far, 0x1fffff, &init));
	CHECK(near.qp_state == IBV_QPS_RTS && near.dest_qp_num == callee->qp->qp_num && far.dest_qp_num == caller->qp->qp_num);
	CHECK(near.sq_psn == far.rq_psn && far.sq_psn == near.rq_psn && near.max_rd_atomic == 2 && far.max_dest_rd_atomic == 2);
	CHECK(near.retry_cnt == 5 && far.retry_cnt == 5 && near.rnr_retry == 4 && far.rnr_retry == 2);

	EQUAL(rdma_disconnect(callee), 0);
	hear(caller, RDMA_CM_EVENT_DISCONNECTED);
	EQUAL(rdma_disconnect(caller), 0);
	hear(callee, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!rdma_destroy_id(listener) && !rdma_destroy_id(caller) && !rdma_destroy_id(callee));
}

static void refusing(void)
{
	start_listening(RDMA_PS_TCP);
	call(RDMA_PS_TCP);
	take_request();
	EQUAL(rdma_reject(callee, "sorry", 6), 0);
	hear(caller, RDMA_CM_EVENT_REJECTED);
	CHECK(seen.status == 28 && !strcmp(private, "sorry"));

	/* A request that is never looked at goes with its listener, and then nobody listens. */
	call(RDMA_PS_TCP);
	CHECK(poll(&(struct pollfd){ listener->channel->fd, POLLIN, 0 }, 1, 20000) == 1 && !rdma_destroy_id(listener));
	hear(caller, RDMA_CM_EVENT_REJECTED);
	call(RDMA_PS_TCP);
	hear(caller, RDMA_CM_EVENT_REJECTED);
	EQUAL(seen.status, 8);
}

static void datagram_service(void)
{
	start_listening(RDMA_PS_UDP);
	call(RDMA_PS_UDP);
	take_request();
	EQUAL(rdma_accept(callee, &(struct rdma_conn_param){ "welcome", 8, .qp_num = 0 }), 0);
	hear(caller, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(seen.param.ud.qp_num == callee->qp->qp_num && seen.param.ud.qkey == RDMA_UDP_QKEY && !strcmp(private, "welcome"));
	CHECK(ibv_create_ah(caller->pd, &seen.param.ud.ah_attr));
}

static void binding(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET }, foreign = { .sin_family = AF_INET, .sin_addr = { inet_addr("192.0.2.77") } };
	struct rdma_cm_id *other = new_id(RDMA_PS_TCP);
	struct rdma_cm_event *event;

	start_listening(RDMA_PS_TCP);
	any.sin_port = here.sin_port;
	CHECK(rdma_bind_addr(other, (struct sockaddr *)&here) && (errno == EADDRINUSE || errno == EADDRNOTAVAIL));
	CHECK(rdma_bind_addr(other, (struct sockaddr *)&any) && rdma_bind_addr(other, (struct sockaddr *)&foreign));
	CHECK(!rdma_bind_addr(new_id(RDMA_PS_UDP), (struct sockaddr *)&here));
	CHECK(!rdma_destroy_id(listener) && !rdma_bind_addr(other, (struct sockaddr *)&any) && !other->verbs);
	CHECK(!fcntl(other->channel->fd, F_SETFL, O_NONBLOCK) && rdma_get_cm_event(other->channel, &event) && errno == EAGAIN);
}

static void migrating(void)
{
	struct rdma_event_channel *old, *new = rdma_create_event_channel();

	old = (caller = new_id(RDMA_PS_TCP))->channel;
	EQUAL(rdma_resolve_addr(caller, NULL, (struct sockaddr *)&here, 2000), 0);
	CHECK(poll(&(struct pollfd){ old->fd, POLLIN, 0 }, 1, 20000) == 1 && !rdma_migrate_id(caller, new));
	EQUAL(poll(&(struct pollfd){ old->fd, POLLIN, 0 }, 1, 0), 0);
	rdma_destroy_event_channel(old);
	hear(caller, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void dying(void)
{
	int port[2];
	pid_t child;

	CHECK(!pipe(port));
	if (!(child = fork())) {
		EQUAL(read(port[0], &here, sizeof here), sizeof here);
		call(RDMA_PS_TCP);
		hear(caller, RDMA_CM_EVENT_ESTABLISHED);
		_exit((int)sleep(30));
	}
	start_listening(RDMA_PS_TCP);
	EQUAL(write(port[1], &here, sizeof here), sizeof here);
	take_request();
	EQUAL(rdma_accept(callee, NULL), 0);
	hear(callee, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!kill(child, SIGKILL) && wait(NULL) == child);
	hear(callee, RDMA_CM_EVENT_DISCONNECTED);
}

/* The rest are for sim0 alone. */
static void forked_listener(void)
{
	int lifeline[2], ready[2];

	start_listening(RDMA_PS_TCP);
	CHECK(!pipe(lifeline) && !pipe(ready));
	if (!fork())
		_exit(close(lifeline[1]) || close(ready[1]) || read(lifeline[0], private, 1));
	CHECK(!close(ready[1]) && !read(ready[0], private, 1) && !rdma_destroy_id(listener));
	EQUAL(rdma_bind_addr(new_id(RDMA_PS_TCP), (struct sockaddr *)&here), 0);
}

static void dead_cable(void)
{
	start_listening(RDMA_PS_TCP);
	call(RDMA_PS_TCP);
	hear(caller, RDMA_CM_EVENT_UNREACHABLE);
}

static void pulled_meanwhile(void)
{
	struct ibv_port_attr port;

	start_listening(RDMA_PS_TCP);
	call(RDMA_PS_TCP);
	take_request();
	while (!ibv_query_port(callee->verbs, 1, &port) && port.state == IBV_PORT_ACTIVE)
		usleep(10000);
	EQUAL(rdma_accept(callee, NULL), 0);
	hear(caller, RDMA_CM_EVENT_UNREACHABLE);
	hear(callee, RDMA_CM_EVENT_UNREACHABLE);
}

static void no_descriptors(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 }));
	CHECK(rdma_bind_addr(id, (struct sockaddr *)&here) && errno == EMFILE);
}

static int main_thread_sleeps(void)
{
	FILE *stat = fopen("/proc/self/stat", "r");
	char state;

	CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && !fclose(stat));
	return state == 'S';
}

/* The duplicate wakes the waiter as an event would have, had it come just before the closing. */
static void *close_and_wake(void *channel)
{
	int fd = ((struct rdma_event_channel *)channel)->fd, duplicate = dup(fd);

	while (!main_thread_sleeps())
		usleep(1000);
	CHECK(!close(fd) && !eventfd_write(duplicate, 1));
	usleep(200000);
	_exit(0);
}

static void closed_meanwhile(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	pthread_t closer;

	CHECK(channel && !pthread_create(&closer, NULL, close_and_wake, channel));
	rdma_get_cm_event(channel, &event);
	CHECK(!"the wait goes on");
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		CASE(connecting), CASE(refusing), CASE(datagram_service), CASE(binding), CASE(migrating), CASE(dying),
		CASE(forked_listener), CASE(dead_cable), CASE(pulled_meanwhile), CASE(no_descriptors), CASE(closed_meanwhile),
	};
	struct ibv_context *context;
	union ibv_gid gid = { { [12] = 127, 0, 0, 1 } };

	/* On RoCE the GID tells the device's address. */
	CHECK(argc == 4 && (context = ibv_open_device(device_named(argv[1]))));
	CHECK((atoi(argv[2]) < 0 || !ibv_query_gid(context, 1, atoi(argv[2]), &gid)) && !ibv_close_device(context));
	memcpy(&here.sin_addr, gid.raw + 12, 4);
	return run_case(cases, COUNT(cases), argv[3]);
}
