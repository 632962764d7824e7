#define MAX_QP PP_MAX_QP

/* Define PINGPONG_FLAGS before this header to give pp_init_ctx its features. A harness that
 * keeps the original's global can define it as PP_SRQ_GLOBALS. */
#define PP_SRQ_GLOBALS (use_odp ? PP_ODP : 0)
#ifdef PINGPONG_FLAGS
#define pp_init_ctx(ib_dev, size, num_qp, rx_depth, port, use_event) \
  pp_srq_init_ctx_flags(ib_dev, size, num_qp, rx_depth, port, use_event, (PINGPONG_FLAGS))
#else
#define pp_init_ctx pp_srq_init_ctx
#endif
