#define pp_cq(ctx) ((ctx)->cq_s.cq)

@globals@/* The original has gained these over the years. In C, a harness's own `static int use_ts;` is the
 * same variable, so it needs only those that it sets. */
#if defined PINGPONG_GLOBALS && !defined __cplusplus
PP_DECLARE_(use_odp);
PP_DECLARE_(implicit_odp);
PP_DECLARE_(prefetch_mr);
PP_DECLARE_(use_ts);
PP_DECLARE_(use_dm);
PP_DECLARE_(use_new_send);
PP_DECLARE_(allow_cc_unprotected);
#endif
/* Only newer originals have -U. A weak reference finds its variable, static or not, and is null
 * without one. It reads the byte that holds a 1. The second name is that of a static in C++. */
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
typedef char pp_switch_;
#else
typedef int pp_switch_;
#endif
static pp_switch_ pp_cc_c_ __attribute__((__weakref__("allow_cc_unprotected"), __unused__));
static pp_switch_ pp_cc_cpp_ __attribute__((__weakref__("_ZL20allow_cc_unprotected"), __unused__));
static __inline__ int pp_is_on_(const volatile pp_switch_ *variable) {
  return variable && *variable;
}
#define PP_RC_GLOBALS \
  ((use_odp ? PP_ODP : 0) | (implicit_odp ? PP_IMPLICIT_ODP : 0) | \
   (prefetch_mr ? PP_PREFETCH : 0) | (use_ts ? PP_TIMESTAMPS : 0) | \
   (use_dm ? PP_DEVICE_MEMORY : 0) | (use_new_send ? PP_NEW_SEND : 0) | \
   (pp_is_on_(&pp_cc_c_) || pp_is_on_(&pp_cc_cpp_) ? PP_ALLOW_CC_UNPROTECTED : 0))
#ifdef PINGPONG_GLOBALS
#define PP_GLOBALS_ \
  (PP_FLAG_(use_odp, PP_ODP) | PP_FLAG_(implicit_odp, PP_IMPLICIT_ODP) | \
   PP_FLAG_(prefetch_mr, PP_PREFETCH) | PP_FLAG_(use_ts, PP_TIMESTAMPS) | \
   PP_FLAG_(use_dm, PP_DEVICE_MEMORY) | PP_FLAG_(use_new_send, PP_NEW_SEND) | \
   PP_FLAG_(allow_cc_unprotected, PP_ALLOW_CC_UNPROTECTED))
#else
#define PP_GLOBALS_ 0
#endif
