//! `-d` and `--exclude`, which every command of `ibv_pingpong` has.

use super::parse::last;
use super::table::{OptionRow, option};
use crate::diagnosis::{Error, Result};
use crate::mesh::ranks::hostlist;
use crate::settings::{DeviceChoice, GpuChoice};
use getopts::Matches;

pub const EXCLUDE: OptionRow =
    option("exclude", "DEV", "leave out these devices, interfaces or ports, as in mlx5_8,mlx4_0:2");

/// Each `-d` adds to those before it.
pub fn read_devices(matches: &Matches) -> Result<DeviceChoice> {
    choice(&matches.opt_strs("ib-dev"), matches)
}

/// Only the last `-d` counts, as with the originals.
pub fn read_last_devices(matches: &Matches) -> Result<DeviceChoice> {
    choice(last(matches, "ib-dev").as_slice(), matches)
}

fn choice(named: &[String], matches: &Matches) -> Result<DeviceChoice> {
    let excluded = expand("--exclude", &matches.opt_strs("exclude"))?;
    Ok(DeviceChoice { named: expand("-d", named)?, excluded })
}

/// Brackets hold numbers, as in a host list. To a shell, `mlx5_[0-11]` would mean only two devices.
fn expand(option: &str, lists: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for list in lists {
        let wrong =
            || Error::bad_value(option, list, "a list such as mlx5_0,eth2, mlx5_[0-7] or mlx5_ib*");
        let mut is_in_brackets = false;
        let is_separator = |letter: char| {
            is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
            letter == ',' && !is_in_brackets
        };
        for item in list.split(is_separator).map(str::trim) {
            if item.contains(['[', ']']) {
                names.extend(hostlist::read(option, item).map_err(|_| wrong())?);
            } else if item.is_empty() {
                return Err(wrong());
            } else {
                names.push(item.into());
            }
        }
    }
    Ok(names)
}

#[test]
fn lists_have_ranges_and_keep_their_wildcards() {
    let read = |list: &str| expand("-d", &[list.into()]).ok().map(|names| names.join(" "));
    assert_eq!(read("a_[0,9-11], eth2.100,b*").unwrap(), "a_0 a_9 a_10 a_11 eth2.100 b*");
    assert_eq!(
        ["", "a,,b", "a_[3-1]", "a_[", "*[1]", "a[0-99999999]"].map(read),
        [const { None }; 6]
    );
}

pub fn read_gpu(matches: &Matches) -> Result<Option<GpuChoice>> {
    super::parse::value(matches, "gpu", GpuChoice::FORMS, GpuChoice::parse)
}
