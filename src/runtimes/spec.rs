//! What a runtime says about itself and its formats. The other layers act on this, and never on
//! which runtime it is.

use std::path::Path;

use super::otlp::{Record, Sighting};
use super::{Database, Decoded, Format, Runtime, Tree};
use crate::model::{Basis, Version};

/// One agent.
#[derive(Debug)]
pub(crate) struct RuntimeSpec {
    /// In reports, stored facts and `--runtime-version NAME=V`. It may never change.
    pub(crate) name: &'static str,
    /// The newest release whose captures were checked against a bill.
    pub(crate) qualified: Version,
    /// The runtime whose formats and ids this one writes. Their threads and requests are one set,
    /// since a stream does not say which of the two printed it.
    pub(crate) derives_from: Option<Runtime>,
    pub(crate) files: Files,
    /// With one of these flags the agent is only a client of a server, and may print nothing.
    pub(crate) client_flags: &'static [&'static str],
    pub(crate) launch: LaunchSpec,
    pub(crate) rules: Rules,
    pub(crate) telemetry: Option<&'static Telemetry>,
    /// The limit to state when a total may include usage from before its captures.
    pub(crate) earlier_usage: &'static str,
}

impl RuntimeSpec {
    /// A runtime states only how it differs from this.
    pub(crate) const fn new(name: &'static str, qualified: Version, files: Files) -> Self {
        Self {
            name,
            qualified,
            derives_from: None,
            files,
            client_flags: &[],
            launch: LaunchSpec::PLAIN,
            rules: Rules::PLAIN,
            telemetry: None,
            earlier_usage: "A total may include usage from before its capture began.",
        }
    }
}

/// What `truetally run` must know of an agent's command. An option is a flag, or a flag, a space
/// and its value.
#[derive(Debug)]
#[cfg_attr(not(feature = "follow"), expect(dead_code))]
pub(crate) struct LaunchSpec {
    /// With one of these options, stdout names the thread from the start.
    pub(crate) stream_options: &'static [&'static str],
    /// With one of these options the agent keeps no record.
    pub(crate) unrecorded_options: &'static [&'static str],
    /// With one of these options the work is done elsewhere, where it cannot be stopped.
    pub(crate) remote_options: &'static [&'static str],
    /// The flag that keeps the terminal UI from handing its work to a daemon.
    pub(crate) no_daemon_flag: Option<&'static str>,
    /// The subcommands that use the daemon too, those that never do, and those that are the daemon.
    pub(crate) commands_with_daemon: &'static [&'static str],
    pub(crate) commands_without_daemon: &'static [&'static str],
    pub(crate) daemon_commands: &'static [&'static str],
    /// The folder in which each process keeps a `PID.json`, and the member that names its session.
    pub(crate) process_notes: Option<(&'static str, &'static str)>,
}

impl LaunchSpec {
    pub(crate) const PLAIN: Self = Self {
        stream_options: &[],
        unrecorded_options: &[],
        remote_options: &[],
        no_daemon_flag: None,
        commands_with_daemon: &[],
        commands_without_daemon: &[],
        daemon_commands: &[],
        process_notes: None,
    };
}

/// Where a runtime keeps its own records, and what it calls them.
#[derive(Debug)]
pub(crate) struct Files {
    /// The environment variable that names the folder. It replaces `defaults`.
    pub(crate) variable: Option<&'static str>,
    /// Other programs use that variable too, so its folder need not hold this runtime's files.
    pub(crate) is_variable_shared: bool,
    /// The folders to use without it, under the user's home.
    pub(crate) defaults: &'static [&'static str],
    /// The files and folders to read within the folder. A `*` in any part stands for any text, in
    /// the name of a folder or a store.
    pub(crate) entries: &'static [&'static str],
    /// More such entries, within the platform's folder of configuration. `variable` does not
    /// replace them.
    pub(crate) config_entries: &'static [&'static str],
    /// A variable that names one more file, and the entry to which a relative name is relative.
    pub(crate) file_variable: Option<(&'static str, &'static str)>,
    /// A file in each folder directly under an entry, which holds the path of that folder's project.
    pub(crate) project_note: Option<&'static str>,
    /// The format of a file that is named as only this runtime names its files. Such a file is a
    /// capture whatever has become of its bytes.
    pub(crate) format_by_name: fn(&Path) -> Option<Format>,
    /// The thread that a file is about, where its name says so.
    pub(crate) thread_by_name: fn(&Path) -> Option<&str>,
}

impl Files {
    /// For a runtime that keeps no files.
    pub(crate) const NONE: Self = Self {
        variable: None,
        is_variable_shared: false,
        defaults: &[],
        entries: &[],
        project_note: None,
        config_entries: &[],
        file_variable: None,
        format_by_name: |_| None,
        thread_by_name: |_| None,
    };
}

/// Stands for the receiver's URL in a [`Telemetry`].
pub(crate) const URL: &str = "{url}";

/// An agent's OpenTelemetry output.
#[derive(Debug)]
pub(crate) struct Telemetry {
    /// What a record says of a request, if it is one of this agent's and says anything.
    pub(super) read: fn(&Record<'_>) -> Option<Decoded<Sighting>>,
    /// The variables, and the first arguments, that send one process's events to [`URL`].
    pub(crate) variables: &'static [(&'static str, &'static str)],
    pub(crate) arguments: &'static [&'static str],
    /// The agent's own variables by which a user may have set an exporter.
    pub(crate) exporter_variables: &'static [&'static str],
    /// Text in a file of settings which shows that it sets an exporter.
    pub(crate) exporter_words: &'static [&'static str],
    /// That file within the agent's folder.
    pub(crate) user_settings: &'static str,
    /// More such files: within a project's folder, or at an absolute path.
    pub(crate) other_settings: &'static [&'static str],
}

/// How the sources of one runtime combine.
#[derive(Debug)]
pub(crate) struct Rules {
    /// Where a thread's own record is captured, it counts and the thread's streams only check it.
    /// Otherwise the streams name their requests as the record does, and all of them count.
    pub(crate) record_replaces_streams: bool,
    /// A request may be copied or relayed into another thread under its id. Otherwise that is a
    /// conflict.
    pub(crate) shares_requests: bool,
    /// Before this release, the fields of a request that states no total had no one meaning.
    pub(crate) fields_known_since: Option<Version>,
    /// Before this release, a request's output could include its reasoning.
    pub(crate) reasoning_apart_since: Option<Version>,
    /// A request is reported while it is under way, so its highest reading counts. Otherwise two
    /// readings of one id are a conflict.
    pub(crate) usage_grows: bool,
    /// A session's total includes its sub-agents.
    pub(crate) totals_cover_children: bool,
    /// The runtime is a harness, whose threads only copy what some agent used.
    pub(crate) copies_agents: bool,
}

impl Rules {
    /// Every source names its requests, and each request has one thread.
    pub(crate) const PLAIN: Self = Self {
        record_replaces_streams: false,
        shares_requests: false,
        fields_known_since: None,
        reasoning_apart_since: None,
        usage_grows: false,
        totals_cover_children: false,
        copies_agents: false,
    };
}

/// One interface of a runtime.
#[derive(Debug)]
pub(crate) struct FormatSpec {
    /// For `--format`, and in stored facts. It may never change.
    pub(crate) name: &'static str,
    pub(crate) role: SourceRole,
    pub(crate) container: Container,
    pub(crate) reports: Reports,
    /// The format that would claim some of this one's events. An event that both recognise is this
    /// one's, and so is any event of that format within a capture of this one.
    pub(crate) resembles: Option<Format>,
    /// The format has few and fixed event types, so any unknown type is a gap. Otherwise an unknown
    /// event is a gap only if it holds token counts.
    pub(crate) has_fixed_types: bool,
    /// The runtime leaves files with no event, so an empty file with such a name is no gap.
    pub(crate) may_be_empty: bool,
    /// Invalid usage is an error rather than a gap.
    pub(crate) refuses_invalid_usage: bool,
    /// Decoding looks at more than the first 128 bytes of a string that is too long for an id, so
    /// long strings may not be shortened first.
    pub(crate) reads_long_text: bool,
    /// Usage may follow a payload of any size within one event. Otherwise an event that is over
    /// the bound is known by its head.
    pub(crate) has_usage_after_payload: bool,
    /// Text which shows that bytes that were skipped or are damaged hold usage.
    pub(crate) usage_markers: &'static [Marker],
    /// Text which shows that such bytes hold an event that begins another thread.
    pub(crate) thread_markers: &'static [&'static str],
    /// The first keys of the format's events. A line that opens with one and is not JSON is a damaged
    /// event, rather than noise.
    pub(crate) openings: &'static [&'static str],
}

impl FormatSpec {
    /// Lines of events that each name one request. A format states only how it differs from this.
    pub(crate) const fn lines(name: &'static str, role: SourceRole) -> Self {
        Self {
            name,
            role,
            container: Container::Lines,
            reports: Reports::Requests,
            resembles: None,
            has_fixed_types: false,
            may_be_empty: false,
            refuses_invalid_usage: false,
            reads_long_text: false,
            has_usage_after_payload: false,
            usage_markers: &[],
            thread_markers: &[],
            openings: &["\"type\""],
        }
    }
}

/// What a capture covers, which ranks it among the runtime's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SourceRole {
    /// The output of one invocation. What it shows is charged to its task and attempt.
    Stream,
    /// Whatever any number of threads did while somebody listened.
    Feed,
    /// The runtime's own record of whole threads.
    Record,
    /// Normalized records, which are not the runtime's words.
    Export,
}

/// What holds the events.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Container {
    /// Text with one event after another.
    Lines,
    /// JSON objects, each with a list of events of any length. Each path has the key of a list, and
    /// of any lists within its elements.
    Document(&'static [&'static [&'static str]]),
    Database(&'static Database),
    Tree(&'static Tree),
}

impl Container {
    /// Whether its files may have a suffix other than those of lines, such as `.db` or `.json`.
    #[cfg(feature = "read")]
    pub(crate) fn has_own_suffix(self) -> bool {
        !matches!(self, Self::Lines)
    }
}

/// What one report of usage stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reports {
    /// One request, under an id.
    Requests,
    /// The thread's running counter, after each request.
    Counter,
    /// A whole turn that has no id. From this release on it is the thread's running counter.
    Turns { cumulative_since: Version },
    /// One request, as an [echo](crate::model::Role::Echo) in the agent's telemetry.
    Telemetry,
    /// The format has no usage. It only ties a run to the runtime's own record.
    Nothing,
}

impl Reports {
    /// The basis of these reports in a release.
    pub(crate) fn basis(self, version: Version) -> Basis {
        match self {
            Self::Counter => Basis::Cumulative,
            Self::Turns { cumulative_since } if version >= cumulative_since => Basis::Cumulative,
            Self::Turns { .. } | Self::Requests | Self::Telemetry | Self::Nothing => Basis::Delta,
        }
    }
}

/// An event's type or a key with its quotes, as a stem and its possible endings.
///
/// Inside a JSON string quotes are escaped, so text that merely mentions an event does not match.
#[derive(Debug)]
pub(crate) struct Marker(pub(crate) &'static str, pub(crate) &'static [&'static str]);
