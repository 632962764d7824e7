/* The ABI as released: this compiles and links only while the headers and the library keep it.
 * Add to it with each release, and never change what is here. */
#define PINGPONG_NO_LEGACY_NAMES
#include <pingpong/rc.h>
#include <pingpong/srq.h>
#include <pingpong/uc.h>
#include <pingpong/ud.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name)
#define SAME(type, field) \
	_Static_assert(offsetof(struct type, field) == offsetof(struct v1_##type, field) && \
			       __builtin_types_compatible_p(__typeof__(((struct type *)0)->field), \
							    __typeof__(((struct v1_##type *)0)->field)), \
		       #type "." #field)
/* Takes the function by its released type and version. */
#define FUNCTION(version, result, name, ...) \
	__asm__(".symver " #name "," #name "@PINGPONG_" version); \
	result (*const v1_##name)(__VA_ARGS__) = name

VALUE(PINGPONG_RECV_WRID, 1);
VALUE(PINGPONG_SEND_WRID, 2);
VALUE(PP_MAX_QP, 256);
VALUE(PP_RC, 0);
VALUE(PP_UC, 1);
VALUE(PP_UD, 2);
VALUE(PP_SRQ, 3);
VALUE(PP_EVENTS, 1 << 0);
VALUE(PP_CHECK, 1 << 1);
VALUE(PP_ODP, 1 << 2);
VALUE(PP_IMPLICIT_ODP, 1 << 3);
VALUE(PP_PREFETCH, 1 << 4);
VALUE(PP_TIMESTAMPS, 1 << 5);
VALUE(PP_DEVICE_MEMORY, 1 << 6);
VALUE(PP_NEW_SEND, 1 << 7);
VALUE(PP_ALLOW_CC_UNPROTECTED, 1 << 8);
VALUE(PP_REMOTE_WRITE, 1 << 9);
VALUE(PP_REMOTE_READ, 1 << 10);
VALUE(PP_REMOTE_QP, 1 << 11);
VALUE(PP_NO_INLINE, 1 << 12);
VALUE(PP_REMOTE_ATOMIC, 1 << 13);
VALUE(PP_CONFIGURED_ITERS, -1);
VALUE(PP_OK, 0);
VALUE(PP_ERR_INVALID, -1);
VALUE(PP_ERR_NO_DEVICE, -2);
VALUE(PP_ERR_UNSUPPORTED, -3);
VALUE(PP_ERR_DEVICE, -4);
VALUE(PP_ERR_NETWORK, -5);
VALUE(PP_ERR_MISMATCH, -6);
VALUE(PP_ERR_PEER_LEFT, -7);
VALUE(PP_ERR_PEER_FAILED, -8);
VALUE(PP_ERR_TIMEOUT, -9);
VALUE(PP_ERR_COMPLETION, -10);
VALUE(PP_ERR_CORRUPT, -11);
VALUE(PP_ERR_INTERNAL, -12);
VALUE(PP_ERR_LOST, -13);
VALUE(PP_OP_SEND, 0);
VALUE(PP_OP_WRITE, 1);
VALUE(PP_OP_READ, 2);
VALUE(PP_GPU_NONE, 0);
VALUE(PP_GPU_DMABUF, 1);
VALUE(PP_GPU_PEERMEM, 2);

struct v1_pp_config {
	size_t struct_size;
	const char *device;
	int transport;
	unsigned int flags;
	int tcp_port;
	int ib_port;
	int size;
	int mtu;
	int num_qp;
	int rx_depth;
	unsigned int iters;
	int sl;
	int gid_index;
	int timeout_ms;
	int traffic_class;
	int flow_label;
	int hop_limit;
	int pkey_index;
	const char *gpu;
};
SAME(pp_config, struct_size); SAME(pp_config, device); SAME(pp_config, transport);
SAME(pp_config, flags); SAME(pp_config, tcp_port); SAME(pp_config, ib_port);
SAME(pp_config, size); SAME(pp_config, mtu); SAME(pp_config, num_qp);
SAME(pp_config, rx_depth); SAME(pp_config, iters); SAME(pp_config, sl);
SAME(pp_config, gid_index); SAME(pp_config, timeout_ms); SAME(pp_config, traffic_class);
SAME(pp_config, flow_label); SAME(pp_config, hop_limit); SAME(pp_config, pkey_index);
SAME(pp_config, gpu);

struct v1_pp_result {
	uint64_t exchanges;
	uint64_t bytes;
	uint64_t nanoseconds;
	uint64_t min_cycles;
	uint64_t max_cycles;
	double mean_cycles;
	uint64_t checked;
	double min_ns, p50_ns, p99_ns, p999_ns, max_ns, mbit_per_s;
	uint64_t lost;
};
SAME(pp_result, exchanges); SAME(pp_result, bytes); SAME(pp_result, nanoseconds);
SAME(pp_result, min_cycles); SAME(pp_result, max_cycles); SAME(pp_result, mean_cycles);
SAME(pp_result, checked);
SAME(pp_result, min_ns); SAME(pp_result, p50_ns); SAME(pp_result, p99_ns); SAME(pp_result, p999_ns);
SAME(pp_result, max_ns); SAME(pp_result, mbit_per_s); SAME(pp_result, lost);

struct v1_pp_dest {
	int lid;
	int qpn;
	int psn;
	union ibv_gid gid;
};
SAME(pp_dest, lid); SAME(pp_dest, qpn); SAME(pp_dest, psn);
SAME(pp_dest, gid);

struct v1_pp_rc_context {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_dm *dm;
	struct ibv_cq *cq;
	union pp_rc_cq cq_s;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	char *buf;
	int size;
	int send_flags;
	int rx_depth;
	int pending;
	uint64_t completion_timestamp_mask;
	struct ibv_port_attr portinfo;
};
SAME(pp_rc_context, context); SAME(pp_rc_context, channel); SAME(pp_rc_context, pd);
SAME(pp_rc_context, mr); SAME(pp_rc_context, dm); SAME(pp_rc_context, cq);
SAME(pp_rc_context, cq_s); SAME(pp_rc_context, qp); SAME(pp_rc_context, qpx);
SAME(pp_rc_context, buf); SAME(pp_rc_context, size); SAME(pp_rc_context, send_flags);
SAME(pp_rc_context, rx_depth); SAME(pp_rc_context, pending); SAME(pp_rc_context, completion_timestamp_mask);
SAME(pp_rc_context, portinfo);

struct v1_pp_uc_context {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	char *buf;
	int size;
	int send_flags;
	int rx_depth;
	int pending;
	struct ibv_port_attr portinfo;
};
SAME(pp_uc_context, context); SAME(pp_uc_context, channel); SAME(pp_uc_context, pd);
SAME(pp_uc_context, mr); SAME(pp_uc_context, cq); SAME(pp_uc_context, qp);
SAME(pp_uc_context, buf); SAME(pp_uc_context, size); SAME(pp_uc_context, send_flags);
SAME(pp_uc_context, rx_depth); SAME(pp_uc_context, pending); SAME(pp_uc_context, portinfo);

struct v1_pp_ud_context {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	char *buf;
	int size;
	int send_flags;
	int rx_depth;
	int pending;
	struct ibv_port_attr portinfo;
};
SAME(pp_ud_context, context); SAME(pp_ud_context, channel); SAME(pp_ud_context, pd);
SAME(pp_ud_context, mr); SAME(pp_ud_context, cq); SAME(pp_ud_context, qp);
SAME(pp_ud_context, ah); SAME(pp_ud_context, buf); SAME(pp_ud_context, size);
SAME(pp_ud_context, send_flags); SAME(pp_ud_context, rx_depth); SAME(pp_ud_context, pending);
SAME(pp_ud_context, portinfo);

struct v1_pp_srq_context {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp[PP_MAX_QP];
	char *buf;
	int size;
	int send_flags;
	int num_qp;
	int rx_depth;
	int pending[PP_MAX_QP];
	struct ibv_port_attr portinfo;
};
SAME(pp_srq_context, context); SAME(pp_srq_context, channel); SAME(pp_srq_context, pd);
SAME(pp_srq_context, mr); SAME(pp_srq_context, cq); SAME(pp_srq_context, srq);
SAME(pp_srq_context, qp); SAME(pp_srq_context, buf); SAME(pp_srq_context, size);
SAME(pp_srq_context, send_flags); SAME(pp_srq_context, num_qp); SAME(pp_srq_context, rx_depth);
SAME(pp_srq_context, pending); SAME(pp_srq_context, portinfo);
VALUE(sizeof(struct pp_dest), sizeof(struct v1_pp_dest));

FUNCTION("1.0", const char *, pp_last_error, void);
FUNCTION("1.0", int, pp_cq_size, struct ibv_cq *);
FUNCTION("1.0", int, pp_cq_resize, struct ibv_cq *, int);
FUNCTION("1.0", int, pp_wait, struct ibv_cq *, struct ibv_wc *, int, int);
FUNCTION("1.0", enum ibv_mtu, pp_mtu_to_enum, int);
FUNCTION("1.0", int, pp_get_port_info_sized, struct ibv_context *, int, struct ibv_port_attr *, size_t);
FUNCTION("1.0", int, pp_get_port_info, struct ibv_context *, int, struct ibv_port_attr *);
FUNCTION("1.0", uint16_t, pp_get_local_lid, struct ibv_context *, int);
FUNCTION("1.0", void, wire_gid_to_gid, const char *, union ibv_gid *);
FUNCTION("1.0", void, gid_to_wire_gid, const union ibv_gid *, char *);
FUNCTION("1.0", int, pp_config_init, struct pp_config *, size_t, int);
FUNCTION("1.0", int, pp_open, const struct pp_config *, struct pp_session **);
FUNCTION("1.0", int, pp_listen, struct pp_session *);
FUNCTION("1.0", int, pp_connect, struct pp_session *, const char *);
FUNCTION("1.0", int, pp_run, struct pp_session *, int64_t);
FUNCTION("1.0", int, pp_get_result, const struct pp_session *, struct pp_result *, size_t);
FUNCTION("1.0", struct ibv_cq *, pp_session_cq, const struct pp_session *);
FUNCTION("1.0", struct ibv_mr *, pp_session_mr, const struct pp_session *);
FUNCTION("1.0", struct ibv_qp *, pp_session_qp, const struct pp_session *, int);
FUNCTION("1.0", int, pp_close, struct pp_session *);
FUNCTION("1.0", struct pp_rc_context *, pp_rc_init_ctx, struct ibv_device *, int, int, int, int);
FUNCTION("1.0", struct pp_rc_context *, pp_rc_init_ctx_flags, struct ibv_device *, int, int, int, int, unsigned int);
FUNCTION("1.0", int, pp_rc_connect_ctx, struct pp_rc_context *, int, int, enum ibv_mtu, int, const struct pp_dest *, int);
FUNCTION("1.0", struct pp_dest *, pp_rc_client_exch_dest, const char *, int, const struct pp_dest *);
FUNCTION("1.0", struct pp_dest *, pp_rc_server_exch_dest, struct pp_rc_context *, int, enum ibv_mtu, int, int, const struct pp_dest *, int);
FUNCTION("1.0", int, pp_rc_post_recv, struct pp_rc_context *, int);
FUNCTION("1.0", int, pp_rc_post_send, struct pp_rc_context *);
FUNCTION("1.0", int, pp_rc_close_ctx, struct pp_rc_context *);
FUNCTION("1.0", struct pp_uc_context *, pp_uc_init_ctx, struct ibv_device *, int, int, int, int);
FUNCTION("1.0", int, pp_uc_connect_ctx, struct pp_uc_context *, int, int, enum ibv_mtu, int, const struct pp_dest *, int);
FUNCTION("1.0", struct pp_dest *, pp_uc_client_exch_dest, const char *, int, const struct pp_dest *);
FUNCTION("1.0", struct pp_dest *, pp_uc_server_exch_dest, struct pp_uc_context *, int, enum ibv_mtu, int, int, const struct pp_dest *, int);
FUNCTION("1.0", int, pp_uc_post_recv, struct pp_uc_context *, int);
FUNCTION("1.0", int, pp_uc_post_send, struct pp_uc_context *);
FUNCTION("1.0", int, pp_uc_close_ctx, struct pp_uc_context *);
FUNCTION("1.0", struct pp_ud_context *, pp_ud_init_ctx, struct ibv_device *, int, int, int, int);
FUNCTION("1.0", int, pp_ud_connect_ctx, struct pp_ud_context *, int, int, int, const struct pp_dest *, int);
FUNCTION("1.0", struct pp_dest *, pp_ud_client_exch_dest, const char *, int, const struct pp_dest *);
FUNCTION("1.0", struct pp_dest *, pp_ud_server_exch_dest, struct pp_ud_context *, int, int, int, const struct pp_dest *, int);
FUNCTION("1.0", int, pp_ud_post_recv, struct pp_ud_context *, int);
FUNCTION("1.0", int, pp_ud_post_send, struct pp_ud_context *, uint32_t);
FUNCTION("1.0", int, pp_ud_close_ctx, struct pp_ud_context *);
FUNCTION("1.0", struct pp_srq_context *, pp_srq_init_ctx, struct ibv_device *, int, int, int, int, int);
FUNCTION("1.0", struct pp_srq_context *, pp_srq_init_ctx_flags, struct ibv_device *, int, int, int, int, int, unsigned int);
FUNCTION("1.0", int, pp_srq_connect_ctx, struct pp_srq_context *, int, enum ibv_mtu, int, const struct pp_dest *, const struct pp_dest *, int);
FUNCTION("1.0", struct pp_dest *, pp_srq_client_exch_dest, const char *, int, const struct pp_dest *);
FUNCTION("1.0", struct pp_dest *, pp_srq_server_exch_dest, struct pp_srq_context *, int, enum ibv_mtu, int, int, const struct pp_dest *, int);
FUNCTION("1.0", int, pp_srq_post_recv, struct pp_srq_context *, int);
FUNCTION("1.0", int, pp_srq_post_send, struct pp_srq_context *, int);
FUNCTION("1.0", int, pp_srq_close_ctx, struct pp_srq_context *, int);
FUNCTION("1.1", struct pp_rc_context *, pp_rc_init_ctx_ex, struct ibv_device *, int, int, int, int, int, int, unsigned int, size_t);
FUNCTION("1.1", struct pp_uc_context *, pp_uc_init_ctx_ex, struct ibv_device *, int, int, int, int, int, int, unsigned int, size_t);
FUNCTION("1.1", struct pp_ud_context *, pp_ud_init_ctx_ex, struct ibv_device *, int, int, int, int, int, int, unsigned int, size_t);
FUNCTION("1.1", struct pp_srq_context *, pp_srq_init_ctx_ex, struct ibv_device *, int, int, int, int, int, int, int, unsigned int, size_t);
FUNCTION("1.1", int, pp_rc_post_recv_at, struct pp_rc_context *, uint64_t, size_t, size_t);
FUNCTION("1.1", int, pp_rc_post_send_at, struct pp_rc_context *, uint64_t, size_t, size_t);
FUNCTION("1.1", int, pp_rc_post_write, struct pp_rc_context *, uint64_t, size_t, size_t, uint64_t, uint32_t);
FUNCTION("1.1", int, pp_rc_post_read, struct pp_rc_context *, uint64_t, size_t, size_t, uint64_t, uint32_t);
FUNCTION("1.1", int, pp_rc_wait_completions, struct pp_rc_context *, int, struct ibv_wc *);
FUNCTION("1.1", struct pp_dest *, pp_rc_client_exch_dest_sized, const char *, int, const struct pp_dest *, size_t);
FUNCTION("1.1", struct pp_dest *, pp_rc_server_exch_dest_sized, struct pp_rc_context *, int, enum ibv_mtu, int, int, const struct pp_dest *, int, size_t);
FUNCTION("1.1", const char *, pp_last_code, int);
FUNCTION("1.1", int, pp_measure, struct pp_session *, const char *, int, int);
FUNCTION("1.2", int, pp_session_gpu, const struct pp_session *, int *);

int main(void)
{
	return v1_pp_mtu_to_enum(1024) != IBV_MTU_1024;
}
