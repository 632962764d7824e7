#define pp_cq(ctx) ((ctx)->cq_s.cq)

/* Define PINGPONG_FLAGS before this header to give pp_init_ctx its features. A harness that
 * keeps the original's globals can define it as PP_RC_GLOBALS. */
#define PP_RC_GLOBALS \
  ((use_odp ? PP_ODP : 0) | (implicit_odp ? PP_IMPLICIT_ODP : 0) | \
   (prefetch_mr ? PP_PREFETCH : 0) | (use_ts ? PP_TIMESTAMPS : 0) | \
   (use_dm ? PP_DEVICE_MEMORY : 0) | (use_new_send ? PP_NEW_SEND : 0))
#ifdef PINGPONG_FLAGS
#define pp_init_ctx(ib_dev, size, rx_depth, port, use_event) \
  pp_rc_init_ctx_flags(ib_dev, size, rx_depth, port, use_event, (PINGPONG_FLAGS))
#else
#define pp_init_ctx pp_rc_init_ctx
#endif
