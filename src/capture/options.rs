//! What the caller chooses about reading.

use crate::json::MAX_EVENT_BYTES;
use crate::model::Remarks;
use crate::runtimes::Format;

/// How to read a capture.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// The capture's format. Without one, the first recognised event decides.
    pub format: Option<Format>,
    /// A JSON Pointer to the event within each line, for captures that a recorder wrapped.
    pub pointer: Option<String>,
    /// The most bytes of one event that are held or decoded.
    pub max_event_bytes: usize,
    /// Malformed lines, oversized lines and invalid usage are errors instead of gaps.
    pub strict: bool,
    /// Only lines that can affect usage are decoded. The others are not even validated.
    pub skim: bool,
    /// Items, and observations that do not count, are kept for
    /// [`State::entries`](crate::State::entries).
    pub audit: bool,
    /// Each thread's git remote or folder is kept.
    pub projects: bool,
    /// The attributes of telemetry's resources, such as `team`, that become [labels](crate::Label).
    pub resource_labels: Vec<String>,
    /// The remarks to keep besides usage, such as tool names and rate limits.
    pub remarks: Remarks,
    /// The capture is refused once it has 100,000 turns, readings or gaps without an id of their
    /// own. Each takes memory, and a small compressed file can hold any number of them.
    pub guard_against_bombs: bool,
    /// A line that would be an error becomes a gap, and reading goes on. A budget depends on this,
    /// since no line that an agent's tools print may end the counting. [`Capture::take_fault`]
    /// gives the error.
    ///
    /// [`Capture::take_fault`]: crate::Capture::take_fault
    pub pass_over_bad_lines: bool,
    /// The state records how far the capture was read. In a merge, that closes the `malformed-line`
    /// of a state or an export that was made while the capture's last line was half written.
    pub states_reach: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            pointer: None,
            max_event_bytes: MAX_EVENT_BYTES,
            strict: false,
            skim: false,
            audit: false,
            projects: false,
            resource_labels: Vec::new(),
            remarks: Remarks::default(),
            guard_against_bombs: false,
            pass_over_bad_lines: false,
            states_reach: false,
        }
    }
}
