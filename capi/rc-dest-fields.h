#define pp_rc_client_exch_dest(...) pp_rc_client_exch_dest_sized(__VA_ARGS__, sizeof(struct pp_dest))
#define pp_rc_server_exch_dest(...) pp_rc_server_exch_dest_sized(__VA_ARGS__, sizeof(struct pp_dest))
