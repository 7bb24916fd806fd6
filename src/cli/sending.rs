//! The flags with which `scan` and `export` choose what leaves this machine.

use std::io::{self, Write};

use anyhow::Result;

use super::args;
use super::output::tell;
use super::report::Selection;
use crate::State;
use crate::read::Reader;
use crate::report::{Outgoing, Redaction};
use crate::request::{QuerySpec, Request};

#[derive(Debug, clap::Args)]
#[command(mut_arg("prices", |prices| prices.hide(true)))]
pub struct Sending {
    /// Leave out the captures' paths, and all but the last part of a project's folder
    #[arg(long)]
    no_paths: bool,
    /// Leave out each thread's git remote or folder, and the names of branches
    #[arg(long)]
    no_projects: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Sending {
    pub fn spec(&self) -> QuerySpec {
        self.selection.spec()
    }

    /// Reads the request's captures with `read`, keeps only what these flags let leave, and lists
    /// that on stderr.
    pub fn state(
        &self,
        request: &Request,
        read: impl FnOnce(&Reader) -> Result<State>,
    ) -> Result<State> {
        let query = &request.query;
        let mut reader = args::reader(request, request.cache())?;
        reader.filter = query.window.filter();
        reader.options.projects = true;
        let redaction = Redaction { paths: self.no_paths, projects: self.no_projects };
        let outgoing = Outgoing::new(read(&reader)?, query, redaction)?;
        for caveat in &outgoing.caveats {
            tell(caveat);
        }
        // There is nowhere left to report a failure to write to stderr.
        let _ = writeln!(io::stderr(), "truetally: {outgoing}");
        Ok(outgoing.state)
    }
}
