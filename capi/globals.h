#if defined PINGPONG_GLOBALS && !defined __cplusplus
#include <stdio.h>
/* A later `extern int use_odp;` names the static below, and not another file's variable. So the
 * static gets a symbol of its own, and a weak reference finds the other one if it exists. */
#define PP_DECLARE_(name) \
  __attribute__((__unused__)) static int name __asm__("pp_own_" #name); \
  __attribute__((__weak__)) extern int pp_other_##name __asm__(#name)
#define PP_FLAG_(name, flag) pp_flag_(#name, name, &pp_other_##name, flag)
/* If the two differ, it returns flags that make pp_init_ctx fail. */
static __inline__ unsigned pp_flag_(const char *name, int own, const int *other, unsigned flag) {
  if (other && !*other != !own) {
    fprintf(stderr, "pingpong: %s is defined in another file, and PINGPONG_GLOBALS reads only static "
            "variables; define PINGPONG_FLAGS instead\n", name);
    return ~0u;
  }
  return own ? flag : 0;
}
#else
#define PP_FLAG_(name, flag) ((name) ? (flag) : 0)
#endif

