//! Reading the options of the path that a pair and the mesh share.

use super::parse::value;
use crate::commands::units::integer;
use crate::diagnosis::{Error, Result};
use crate::settings::Settings;
use getopts::Matches;

pub fn read_path(matches: &Matches, settings: &mut Settings) -> Result<()> {
    let Settings { traffic_class, flow_label, hop_limit, pkey_index, .. } = settings;
    let given_class = value(matches, "tclass", "0 to 255", integer)?;
    if given_class == Some(0) && matches.opt_present("cm") {
        return Err(Error::rule(
            "rdma_cm is not told of a --tclass 0, and would use the port's default; leave out one \
             of them",
        ));
    }
    *traffic_class = given_class.unwrap_or(*traffic_class);
    *flow_label = value(matches, "flow-label", "0 to 1048575", integer)?.unwrap_or(*flow_label);
    *hop_limit = value(matches, "hop-limit", "0 to 255", integer)?.unwrap_or(*hop_limit);
    *pkey_index = value(matches, "pkey-index", "0 to 65535", integer)?.unwrap_or(*pkey_index);
    Ok(())
}
