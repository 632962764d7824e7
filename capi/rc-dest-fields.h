static __inline__ struct pp_dest *
pp_rc_client_exch_fields_(const char *servername, int port, const struct pp_dest *my_dest)
{
  return pp_rc_client_exch_dest_sized(servername, port, my_dest, sizeof *my_dest);
}
static __inline__ struct pp_dest *
pp_rc_server_exch_fields_(struct pp_rc_context *ctx, int ib_port, enum ibv_mtu mtu, int port, int sl,
                          const struct pp_dest *my_dest, int sgid_idx)
{
  return pp_rc_server_exch_dest_sized(ctx, ib_port, mtu, port, sl, my_dest, sgid_idx, sizeof *my_dest);
}
#define pp_rc_client_exch_dest pp_rc_client_exch_fields_
#define pp_rc_server_exch_dest pp_rc_server_exch_fields_
