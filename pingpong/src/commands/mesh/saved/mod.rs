//! Reads back a run from its JSON.
//!
//! The `state` line has the fabric, and the lines of the links have the tests. The runs of an
//! `earlier` release have no such line, so their fabric is pieced together first.

mod assembly;
mod earlier;
mod lines;
mod state;
mod test_entry;
#[cfg(test)]
mod tests;

pub use assembly::SavedRun;
pub use lines::SavedLines;
pub use state::SavedState;
pub use test_entry::TestEntry;

use super::event::MAX_EVENTS;
use crate::diagnosis::Result;
use assembly::{Assembly, Line};
use earlier::EarlierRun;
use std::path::Path;

pub fn read(path: &Path) -> Result<SavedRun> {
    let mut lines = SavedLines::open(path)?;
    let mut assembly = None;
    let mut events = Vec::new();
    let mut earlier = EarlierRun::default();
    loop {
        let line: Line = lines.read()?.ok_or_else(|| lines.not_one_run())?;
        match (&*line.r#type, &mut assembly) {
            ("state", None) => {
                assembly = Some(Assembly::new(lines.reread()?).ok_or_else(|| lines.bad_line())?)
            }
            ("state", Some(_)) => return Err(lines.not_one_run()),
            ("link", Some(assembly)) => assembly.add_link(line).ok_or_else(|| lines.bad_line())?,
            // Such a link has lost the state that it belongs to.
            ("link", None) if !line.tests.is_empty() => return Err(lines.not_one_run()),
            ("link", None) => earlier.links.push(lines.reread()?),
            ("problem", None) => earlier.problems.push(lines.reread()?),
            ("event", _) if events.len() < MAX_EVENTS => events.push(lines.reread()?),
            ("verdict", _) => {
                let assembly = match assembly {
                    Some(assembly) => assembly,
                    None => {
                        earlier.assemble(&lines.reread()?).ok_or_else(|| lines.not_one_run())?
                    }
                };
                if assembly.samples.links.len() != line.links || lines.read::<Line>()?.is_some() {
                    return Err(lines.not_one_run());
                }
                let mut run = assembly.finish();
                if let Some(timeline) = &mut run.timeline {
                    timeline.events = events;
                }
                return Ok(run);
            }
            ("", _) => return Err(lines.bad_line()),
            _ => {}
        }
    }
}
