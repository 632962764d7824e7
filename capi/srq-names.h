#define MAX_QP PP_MAX_QP

@globals@/* Older originals lack this. In C, a harness's own `static int use_odp;` is the same variable. */
#if defined PINGPONG_GLOBALS && !defined __cplusplus
PP_DECLARE_(use_odp);
#endif
#define PP_SRQ_GLOBALS (use_odp ? PP_ODP : 0)
#ifdef PINGPONG_GLOBALS
#define PP_GLOBALS_ PP_FLAG_(use_odp, PP_ODP)
#else
#define PP_GLOBALS_ 0
#endif
