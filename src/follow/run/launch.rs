//! What each platform needs in order to start an agent.

use std::ffi::{OsStr, OsString};
use std::fs::File;

use crate::follow::stream::Relay;

/// An agent's command, and where its stdout goes.
pub struct Launch<'a> {
    pub program: &'a OsStr,
    pub arguments: &'a [OsString],
    /// The variables that the agent gets besides this process's.
    pub variables: &'a [(String, String)],
    /// This process catches signals such as SIGINT, and sends them on to the agent.
    pub forwards_signals: bool,
    /// The agent gets this process's stdout, which is a terminal, and `relay` gets nothing.
    pub has_terminal: bool,
    /// The stream that counts the agent's stdout.
    pub relay: Relay,
    /// The file that gets a raw copy of the agent's stdout.
    pub capture: Option<File>,
}
