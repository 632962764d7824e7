#ifdef PINGPONG_CONTEXT_FIELDS
/* These have no room for such fields. Use pp_init_ctx or pp_@t@_init_ctx_ex. */
#pragma GCC poison pp_@t@_init_ctx pp_@t@_init_ctx_flags
#endif
#ifdef PINGPONG_DEST_FIELDS
@dest_fields@#endif

/* The legacy names. Define PINGPONG_NO_LEGACY_NAMES to use several transports in one file, and
 * #undef one to keep a function of your own by that name. */
#ifndef PINGPONG_NO_LEGACY_NAMES
#ifdef pingpong_context
#error "one file can have the legacy names of only one transport"
#endif
#define pingpong_context pp_@t@_context
#define pingpong_dest pp_dest
#define pp_connect_ctx pp_@t@_connect_ctx
#define pp_client_exch_dest pp_@t@_client_exch_dest
#define pp_server_exch_dest pp_@t@_server_exch_dest
#define pp_post_recv pp_@t@_post_recv
#define pp_post_send pp_@t@_post_send
#define pp_close_ctx pp_@t@_close_ctx

@own@
/* pp_init_ctx(ib_dev, size, @num_qp@rx_depth, port, use_event)
 * pp_init_ctx(ib_dev, size, @num_qp@rx_depth, port, use_event, is_server)
 * pp_init_ctx(ib_dev, size, @num_qp@rx_depth, tx_depth, port, use_event, is_server)
 *
 * Each is pp_@t@_init_ctx_ex, with these if they are defined before this header:
 *   PINGPONG_GLOBALS   the features that the original's globals ask for, as use_odp does
 *   PINGPONG_FLAGS     more flags, as any expression
 *   PINGPONG_TX_DEPTH  tx_depth, for the forms that lack it
 * The last form also has PP_REMOTE_QP and PP_NO_INLINE. C++ has the last two only with one of these
 * defined. Names that end in _ are not for harnesses. */
#ifdef PINGPONG_FLAGS
#define PP_FLAGS_ (PP_GLOBALS_ | (PINGPONG_FLAGS))
#else
#define PP_FLAGS_ PP_GLOBALS_
#endif
#ifdef PINGPONG_TX_DEPTH
#define PP_TX_DEPTH_ (PINGPONG_TX_DEPTH)
#else
#define PP_TX_DEPTH_ 0
#endif
#define PP_INIT_DEPTHS_(ib_dev, size, @num_qp@rx_depth, tx_depth, port, use_event, is_server) \
  pp_@t@_init_ctx_ex(ib_dev, size, @num_qp@rx_depth, tx_depth, port, use_event, is_server, \
                    PP_FLAGS_ | PP_REMOTE_QP | PP_NO_INLINE, sizeof(struct pp_@t@_context))
#define PP_INIT_SIDE_(ib_dev, size, @num_qp@rx_depth, port, use_event, is_server) \
  pp_@t@_init_ctx_ex(ib_dev, size, @num_qp@rx_depth, PP_TX_DEPTH_, port, use_event, is_server, \
                    PP_FLAGS_, sizeof(struct pp_@t@_context))
#define PP_FORM_(a, b, @num_qp@c, d, e, f, g, form, ...) form
#define PP_INIT_(...) \
  PP_FORM_(__VA_ARGS__, PP_INIT_DEPTHS_, PP_INIT_SIDE_, PP_INIT_PLAIN_, PP_INIT_PLAIN_, PP_INIT_PLAIN_, \
           PP_INIT_PLAIN_, PP_INIT_PLAIN_, PP_INIT_PLAIN_, ~)(__VA_ARGS__)
#if defined PINGPONG_GLOBALS || defined PINGPONG_FLAGS || defined PINGPONG_TX_DEPTH || \
    defined PINGPONG_CONTEXT_FIELDS
#define PP_INIT_PLAIN_(...) PP_INIT_SIDE_(__VA_ARGS__, 0)
#define pp_init_ctx(...) PP_INIT_(__VA_ARGS__)
#else
/* The name stays that of a function, whose address may be taken. */
#define pp_init_ctx pp_@t@_init_ctx
/* A macro would count the commas of a template's arguments. */
#ifndef __cplusplus
#define PP_INIT_PLAIN_ pp_@t@_init_ctx
#define pp_@t@_init_ctx(...) PP_INIT_(__VA_ARGS__)
#endif
#endif
#endif
