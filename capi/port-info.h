/* Calls fill all that the caller's struct has. A harness's own definition takes this one's place. */
extern __inline__ __attribute__((__gnu_inline__, __always_inline__)) int
pp_get_port_info(struct ibv_context *context, int port, struct ibv_port_attr *attr)
{
  return pp_get_port_info_sized(context, port, attr, sizeof *attr);
}
