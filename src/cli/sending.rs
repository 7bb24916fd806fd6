//! The flags with which `scan` and `export` choose what leaves this machine.

use anyhow::{Result, anyhow};

use super::complain;
use super::report::Selection;
use crate::State;
use crate::read::Reader;
use crate::report::{Query, Redaction};

#[derive(Debug, clap::Args)]
#[command(mut_arg("prices", |prices| prices.hide(true)))]
pub struct Sending {
    /// Leave out the captures' paths, and all but the last part of a project's folder
    #[arg(long)]
    no_paths: bool,
    /// Leave out each thread's git remote or folder
    #[arg(long)]
    no_projects: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Sending {
    /// What is to be sent of the state that `read` gives.
    pub fn state(
        &self,
        mut reader: Reader,
        read: impl FnOnce(&Reader) -> Result<State>,
    ) -> Result<State> {
        let query: Query = self.selection.query(false)?;
        (reader.filter, reader.options.projects) = (query.window.filter(), true);
        let mut state = read(&reader)?;
        if query.is_narrow() {
            for caveat in query.run(&mut state)?.caveats() {
                complain(&anyhow!(*caveat));
            }
            state = state.narrowed()?;
        }
        let mut redaction = Redaction::default();
        (redaction.paths, redaction.projects) = (self.no_paths, self.no_projects);
        Ok(state.redacted(redaction)?)
    }
}
