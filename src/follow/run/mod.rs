//! One run of an agent, from its start to its summary.

mod agent;
mod output;

use std::ffi::OsString;
use std::fs::File;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::Serialize;

use self::agent::Agent;
use super::follower::Scope;
use super::{Budget, Error, Follower, Settings};
use crate::{Code, Runtime, Summary, read};

/// How long an interrupted agent has to record its last request and end.
const GRACE: Duration = Duration::from_secs(5);
/// Nothing announces that a process group is empty.
const GROUP_CHECK: Duration = Duration::from_millis(20);

/// An agent to start, count and hold to a budget. Its stdout passes through to this process's.
///
/// ```
/// use truetally::follow::{Exit, Run};
///
/// // A recording stands in for `codex exec --json 'Fix the tests'`.
/// let mut run = Run::new("cat", ["corpus/opencode/1.0.185/multi_step/run-1.jsonl"]);
/// run.budget.max_tokens = Some(500_000);
/// let outcome = run.supervise(|notice| eprintln!("{notice}"))?;
/// assert_eq!((outcome.exit, outcome.is_over_budget), (Exit::Code(0), false));
/// assert_eq!(outcome.summary?.requests, Some(3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Run {
    program: OsString,
    arguments: Vec<OsString>,
    /// How to read and record. No fault in a capture ends the counting, whatever this says.
    pub settings: Settings,
    /// Once this is passed, the agent's process group gets SIGINT, and SIGKILL five seconds later.
    pub budget: Budget,
    /// A file for a raw copy of the agent's stdout, and the name under which the summary cites it.
    pub capture: Option<(File, String)>,
    /// Catch this process's signals, such as SIGINT and SIGTERM, and send them to the agent. They do
    /// not get their default actions back, so this suits a process that ends with the run.
    pub forwards_signals: bool,
}

/// How an agent's own process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// With this status.
    Code(i32),
    /// By the signal with this number.
    Signal(i32),
    /// The system would not say.
    Unknown,
}

/// How a run ended, and what it spent.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How the agent ended.
    pub exit: Exit,
    /// The budget interrupted the agent.
    pub was_stopped: bool,
    /// The budget was passed, before or after the agent's end.
    pub is_over_budget: bool,
    /// What the run spent. There is none after a conflict or an overflow.
    pub summary: Result<Summary, crate::Error>,
}

/// A summary with the member `run`, ready for serde.
#[derive(Debug, Serialize)]
pub struct RunReport<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    run: Ending,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Ending {
    exit_code: Option<i32>,
    signal: Option<String>,
    stopped_by: Option<&'static str>,
}

impl Outcome {
    /// The summary together with how the agent ended, if there is a summary.
    pub fn report(&self) -> Option<RunReport<'_>> {
        // Real-time signals have only numbers.
        let name =
            |number| Signal::try_from(number).map_or(format!("SIG{number}"), |it| it.to_string());
        let (exit_code, signal) = match self.exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(number) => (None, Some(name(number))),
            Exit::Unknown => (None, None),
        };
        let run =
            Ending { exit_code, signal, stopped_by: self.was_stopped.then_some("max-tokens") };
        Some(RunReport { summary: self.summary.as_ref().ok()?, run })
    }
}

impl Run {
    /// A run of `program`, with no budget. No shell reads the `arguments`.
    pub fn new(
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            settings: Settings::default(),
            budget: Budget::default(),
            capture: None,
            forwards_signals: false,
        }
    }

    /// Starts the agent, and counts until it has ended. Each fault that does not stop the run goes
    /// to `notice`, which must not block.
    ///
    /// # Errors
    ///
    /// Only if the agent was not started.
    pub fn supervise(mut self, mut notice: impl FnMut(Error)) -> Result<Outcome, Error> {
        // The budget depends on every line that follows a bad one.
        self.settings.template.keep_going = true;
        (self.settings.options.pass_over_bad_lines, self.settings.options.strict) = (true, false);
        let mut follower =
            Follower::new(&read::local_paths(), Scope::OwnRun, self.settings.clone())?;
        let stream = follower.add_stream(self.capture.as_ref().map_or("stdout", |(_, name)| name));
        // Neither the agent's output nor its budget may depend on another process.
        follower.facts.wait_for_ledger(false);
        if self.budget.max_tokens.is_some() {
            follower.watch.hurry();
        }
        let agent = Agent::start(&mut self, stream, follower.sender.clone()).map_err(|reason| {
            Error::NotStarted { program: self.program.to_string_lossy().into_owned(), reason }
        })?;

        let (exit, was_stopped) = self.watch(&agent, &mut follower, &mut notice);
        if exit == Exit::Code(0) && self.is_client() && !follower.facts.has_own_threads() {
            let matches = |prompt: &str| is_among(prompt, &self.arguments);
            let claimed = follower
                .catch_up()
                .and_then(|_| follower.files.stores.claim_by_prompt(matches, &mut follower.facts));
            claimed.unwrap_or_else(|error| notice(error.into()));
        }
        let summary = follower.finish().and_then(|mut finished| {
            finished.notices.drain(..).for_each(&mut notice);
            finished.summary()
        });
        let is_passed = summary.as_ref().is_ok_and(|it| self.budget.is_passed(&it.usage.tokens));
        Ok(Outcome { exit, was_stopped, is_over_budget: was_stopped || is_passed, summary })
    }

    /// Counts until the agent and its output have ended. Also says whether the budget stopped it.
    fn watch(
        &self,
        agent: &Agent,
        follower: &mut Follower,
        notice: &mut impl FnMut(Error),
    ) -> (Exit, bool) {
        let mut interrupted: Option<Instant> = None;
        let mut is_killed = false;
        loop {
            let is_ending = interrupted.is_some() && !is_killed && agent.has_processes();
            if let Some(exit) = agent.exit().filter(|_| follower.streams_ended() && !is_ending) {
                return (exit, interrupted.is_some());
            }
            if is_ending && interrupted.is_some_and(|since| since.elapsed() >= GRACE) {
                agent.stop(Signal::SIGKILL);
                is_killed = true;
                continue;
            }
            let stepped = follower.step(if is_ending { GROUP_CHECK } else { Duration::MAX });
            follower
                .notices()
                .into_iter()
                .chain(stepped.err().map(Into::into))
                .for_each(&mut *notice);
            // A sum that is too large to state is past any budget.
            let is_over = self.budget.max_tokens.is_some()
                && follower
                    .is_over(&self.budget)
                    .unwrap_or_else(|error| error.code == Code::Overflow);
            if is_over && interrupted.is_none() && agent.has_processes() {
                agent.stop(Signal::SIGINT);
                interrupted = Some(Instant::now());
            }
        }
    }

    /// A client that is attached to a server may print nothing at all for a quick reply.
    fn is_client(&self) -> bool {
        let commands = Runtime::agents().flat_map(|runtime| runtime.commands);
        commands.flat_map(|command| command.client_flags).any(|flag| {
            self.arguments.iter().any(|word| word.as_encoded_bytes().starts_with(flag.as_bytes()))
        })
    }
}

/// Whether `prompt` is some of the `arguments`, which a client quotes and joins with spaces.
fn is_among(prompt: &str, arguments: &[OsString]) -> bool {
    let bare = |text: &str| text.replace(['"', '\\'], "").trim().to_owned();
    let words: Vec<_> = arguments.iter().map(|word| bare(&word.to_string_lossy())).collect();
    let prompt = bare(prompt);
    !prompt.is_empty()
        && (0..words.len())
            .any(|start| (start..words.len()).any(|end| words[start..=end].join(" ") == prompt))
}
