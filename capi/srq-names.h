#define MAX_QP PP_MAX_QP

/* Older originals lack this. In C, a harness's own `static int use_odp;` is the same variable. */
#if defined PINGPONG_GLOBALS && !defined __cplusplus
__attribute__((__unused__)) static int use_odp;
#endif
#define PP_SRQ_GLOBALS (use_odp ? PP_ODP : 0)
#ifdef PINGPONG_GLOBALS
#define PP_GLOBALS_ PP_SRQ_GLOBALS
#else
#define PP_GLOBALS_ 0
#endif
