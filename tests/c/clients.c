/* Three clients of ibv_xsrq_pingpong in one process, since sim0's XRC does not leave one. For each
 * client it prints whose targets the server's messages came through.
 *
 *   clients DEVICE GID_INDEX PORT
 */
#include "ends.h"
#include <arpa/inet.h>
#include <fcntl.h>

enum { CLIENTS = 3, TESTS = 5, SIZE = 4096, RECORD = 66 };

static struct client {
	struct end sender, target;
	struct ibv_srq *srq;
	struct ibv_cq *arrivals;
	unsigned server_srq;
	int socket;
	char route[TESTS + 1];
} clients[CLIENTS];

static void connect_to(struct end *end, unsigned qp, unsigned psn)
{
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024, .rq_psn = psn, .dest_qp_num = qp, .ah_attr = here, .port_num = 1, .timeout = 14,
		.retry_cnt = 7, .rnr_retry = 7,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		EQUAL(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | required(end, attr.qp_state)), 0);
}

static void call(struct client *client, struct ibv_xrcd *xrcd, int port)
{
	struct sockaddr_in server = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	struct ibv_srq_init_attr_ex queue = {
		.attr = { TESTS, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd,
		.cq = client->arrivals = ibv_create_cq(context, TESTS, NULL, NULL, 0),
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
	};
	unsigned srq, their_target, their_sender, psn;
	char record[RECORD];

	client->sender = create(IBV_QPT_XRC_SEND, NULL, 8);
	CHECK(client->target.qp = ibv_create_qp_ex(context, &target));
	CHECK((client->srq = ibv_create_srq_ex(context, &queue)) && !ibv_get_srq_num(client->srq, &srq));
	for (int test = 0; test < TESTS; test++) {
		struct ibv_sge sge = part(&client->sender, 0, SIZE);
		struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *refused;

		EQUAL(ibv_post_srq_recv(client->srq, &request, &refused), 0);
	}
	EQUAL(snprintf(record, RECORD, "%04x:%06x:%06x:%06x:%06x:%032x", here.dlid, client->target.qp->qp_num & 0xffffff,
		       client->sender.qp->qp_num & 0xffffff, 0, srq & 0xffffff, 0), RECORD - 1);
	client->socket = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!connect(client->socket, (struct sockaddr *)&server, sizeof server));
	CHECK(write(client->socket, record, RECORD) == RECORD && recv(client->socket, record, RECORD, MSG_WAITALL) == RECORD);
	EQUAL(sscanf(record, "%*x:%x:%x:%x:%x", &their_target, &their_sender, &psn, &client->server_srq), 4);
	connect_to(&client->target, their_sender, psn);
	connect_to(&client->sender, their_target, psn);
}

static void answer(struct client *client)
{
	struct ibv_sge sge = part(&client->sender, 0, SIZE);
	struct ibv_send_wr request = sending(1, &sge, 1, IBV_SEND_SIGNALED);

	COMPLETES(&(struct end){ .cq = client->arrivals }, 0, IBV_WC_SUCCESS);
	for (int index = 0; index < CLIENTS; index++)
		if (clients[index].target.qp->qp_num == wc.qp_num)
			client->route[strlen(client->route)] = '0' + index;
	request.qp_type.xrc.remote_srqn = client->server_srq;
	EQUAL(post(&client->sender, request), 0);
	COMPLETES(&client->sender, 1, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_xrcd *xrcd;
	char end[4];

	open_device(argc, argv);
	CHECK(xrcd = ibv_open_xrcd(context, &domain));
	for (int index = 0; index < CLIENTS; index++)
		call(&clients[index], xrcd, atoi(argv[3]));
	for (int turn = 0; turn < TESTS * CLIENTS; turn++)
		answer(&clients[turn % CLIENTS]);
	for (int index = 0; index < CLIENTS; index++) {
		EQUAL(poll(&(struct pollfd){ clients[0].socket, POLLIN, 0 }, 1, 100), 0);
		CHECK(write(clients[index].socket, "END", 4) == 4);
	}
	for (int index = 0; index < CLIENTS; index++) {
		CHECK(recv(clients[index].socket, end, 4, MSG_WAITALL) == 4 && !memcmp(end, "END", 4));
		puts(clients[index].route);
	}
	return 0;
}
