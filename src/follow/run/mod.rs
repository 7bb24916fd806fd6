//! Supervises one run of an agent: starts it, counts its usage, and stops it at a budget.
//!
//! `system` starts and signals the agent's processes on each platform, `output` handles its stdout,
//! `search` finds the sessions that stdout does not name, and `account` keeps its row in the ledger.

mod account;
mod command;
mod cost;
mod exit;
mod launch;
mod outcome;
mod output;
#[cfg_attr(unix, path = "unix/pipe.rs")]
#[cfg_attr(windows, path = "windows/pipe.rs")]
mod pipe;
mod process;
mod progress;
mod search;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
#[cfg(feature = "receive")]
mod telemetry;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::account::RunAccount;
use self::cost::RunCost;
pub use self::exit::Exit;
use self::exit::GRACE_PERIOD;
use self::launch::Launch;
use self::outcome::code_and_signal;
pub use self::outcome::{RunOutcome, RunReport};
use self::progress::{Progress, publish};
use self::search::Search;
use self::system::Agent;
use super::follower::Scope;
use super::{Budget, Dollars, Error, Follower, Settings, SharedBudget};
use crate::ledger::{History, StopReason};
use crate::report::{Limit, Limits, Prices};
use crate::{Code, Runtime, read};

/// How often an interrupted agent's processes are checked. No event announces that a process group
/// is empty.
const GROUP_CHECK_INTERVAL: Duration = Duration::from_millis(20);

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
    variables: Vec<(String, String)>,
    /// How to read and record. A fault in a capture never ends the counting, whatever these
    /// settings say.
    pub settings: Settings,
    /// Once this budget is passed, the agent's process group gets SIGINT, and SIGKILL five seconds
    /// later. On Windows, all its processes are ended at once.
    pub budget: Budget,
    /// A budget in dollars, which stops the agent as `budget` does. So does usage that has no price.
    pub max_cost: Option<Dollars>,
    /// The prices for budgets in dollars.
    pub prices: Arc<Prices>,
    /// If this process's stdin and stdout are a terminal, the agent gets it, unless it is asked for JSON or
    /// there is a `capture`. Notices then wait until the agent has ended.
    pub shares_terminal: bool,
    /// The history beside which the agent's readings of its rate limits are kept.
    pub keeps_limits: Option<History>,
    /// A budget for the sum of all the runs under one name in the ledger of `settings`. It stops
    /// the agent as `budget` does.
    pub shared_budget: Option<SharedBudget>,
    /// A file for a raw copy of the agent's stdout, and the name under which the summary cites it.
    pub capture: Option<(File, String)>,
    /// This process catches signals such as SIGINT and SIGTERM, and sends them to the agent. The
    /// signals do not get their default actions back, and on Linux the process adopts the agent's
    /// orphans. So this suits a process that does nothing else, and ends with the run.
    ///
    /// On Windows, Ctrl-C is left to the agent, which is ended if it still runs five seconds later.
    /// Only one run in a process can set this there.
    pub forwards_signals: bool,
    /// The agent sends its telemetry to a receiver on loopback, which adds the side requests that its
    /// logs lack. The run is refused if the user has set an exporter.
    #[cfg(feature = "receive")]
    pub telemetry: bool,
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
            variables: Vec::new(),
            settings: Settings::default(),
            budget: Budget::default(),
            max_cost: None,
            prices: Arc::default(),
            shares_terminal: false,
            keeps_limits: None,
            shared_budget: None,
            capture: None,
            forwards_signals: false,
            #[cfg(feature = "receive")]
            telemetry: false,
        }
    }

    /// Starts the agent, and counts until it has ended. Each fault that does not stop the run goes
    /// to `notice`, which must not block.
    ///
    /// # Errors
    ///
    /// Only if the agent was not started.
    pub fn supervise(mut self, mut notice: impl FnMut(Error)) -> Result<RunOutcome, Error> {
        if let Some(runtime) = self.runtime().filter(|_| self.has_budget()) {
            command::check_budget_can_hold(runtime, &self.arguments, self.has_telemetry())?;
        }
        let has_terminal = self.shares_terminal
            && self.capture.is_none()
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
            && !command::asks_for_json(self.runtime(), &self.arguments);
        if let Some(runtime) = self.runtime()
            && (has_terminal
                || self.has_budget() && command::may_use_daemon(runtime, &self.arguments))
        {
            command::avoid_daemon(runtime, &self.program, &mut self.arguments);
        }
        let search = Search::new(self.runtime(), &self.arguments, !has_terminal);
        // A session's folder helps to tell whose it is.
        self.settings.options.projects = true;
        self.settings.options.remarks.rate_limits |= self.keeps_limits.is_some();
        // Counting must go on after a bad line, or one line of garbage would disable the budget.
        self.settings.template.keep_going = true;
        self.settings.options.pass_over_bad_lines = true;
        self.settings.options.strict = false;
        let mut follower =
            Follower::new(&read::local_paths(), Scope::OwnRun, self.settings.clone())?;
        let (capture, name) = self.capture.take().unzip();
        let relay = follower
            .add_stream(name.as_deref().unwrap_or("stdout"), self.runtime().map(Runtime::base));
        // Another process that locks the ledger must not delay the agent's output or its budget.
        follower.facts.wait_for_ledger(false);
        if self.has_budget() {
            follower.watch.speed_up();
        }
        #[cfg(feature = "receive")]
        self.switch_on_telemetry(&mut follower)?;
        let mut account = self.open_account()?;
        let earlier_runs = account.as_ref().map_or(0, RunAccount::earlier_runs);
        if earlier_runs > 0 {
            notice(Error::AttemptReused(earlier_runs));
        }
        let launch = Launch {
            program: &self.program,
            arguments: &self.arguments,
            variables: &self.variables,
            forwards_signals: self.forwards_signals,
            has_terminal,
            relay,
            capture,
        };
        let agent = Agent::start(launch, &mut notice).map_err(|reason| {
            if let Some(failure) = account.as_mut().and_then(|it| it.close(None, None, None)) {
                notice(failure);
            }
            Error::NotStarted { program: self.program.to_string_lossy().into_owned(), reason }
        })?;

        // Another run may hold the same budget to a limit in dollars.
        let is_priced = self.max_cost.is_some() || self.shared_budget.is_some();
        let cost = is_priced.then(|| RunCost::new(self.prices.clone()));
        let mut progress = Progress { follower, account, search, cost };
        let mut held = Vec::new();
        let mut tell = |error| if has_terminal { held.push(error) } else { notice(error) };
        let (exit, stopped_by) = self.watch(&agent, &mut progress, &mut tell);
        let Progress { mut follower, mut account, mut search, mut cost } = progress;
        held.extend(follower.catch_up().err().map(Error::from));
        held.extend(search.look(&agent, &mut follower, true));
        if self.has_budget()
            && stopped_by.is_none()
            && let strays @ 1.. = agent.strays()
        {
            held.push(Error::StraysLeft(strays));
        }
        let was_told_to_stop = agent.was_told_to_stop();
        // This tidies the terminal, so it comes before any notice.
        drop(agent);
        held.into_iter().for_each(&mut notice);
        if exit == Exit::Code(0)
            && command::is_client(&self.arguments)
            && !follower.facts.has_own_threads()
        {
            let matches = |prompt: &str| command::is_among(prompt, &self.arguments);
            let claimed = follower
                .catch_up()
                .and_then(|_| follower.files.stores.claim_by_prompt(matches, &mut follower.facts));
            if let Err(error) = claimed {
                notice(error.into());
            }
        }
        let finished = follower.finish_and(|state| {
            self.keep_limits(state);
            if let Some(failure) = publish(state, &mut cost, &mut account) {
                notice(failure);
            }
        });
        let summary = finished.and_then(|mut finished| {
            finished.notices.drain(..).for_each(&mut notice);
            finished.summary()
        });
        let shared_excess = account.as_mut().and_then(RunAccount::excess);
        let is_over_budget = stopped_by.is_some()
            || shared_excess.is_some()
            || self.passed_cost(cost.as_ref()).is_some()
            || summary.as_ref().is_ok_and(|it| self.budget.is_passed(&it.usage.tokens));
        if let Some(account) = &mut account {
            let (code, signal) = code_and_signal(exit);
            let reason = stopped_by.or(was_told_to_stop.then_some(StopReason::Signal));
            if let Some(failure) = account.close(code, signal, reason) {
                notice(failure);
            }
        }
        let estimate = cost.filter(|_| self.has_budget_in_dollars()).map(|cost| cost.estimate);
        Ok(RunOutcome {
            exit,
            stopped_by,
            is_over_budget,
            shared_excess,
            estimate,
            doubtful_threads: search.doubtful,
            earlier_runs,
            summary,
        })
    }

    /// Keeps the readings of rate limits in `state`. One with no time is dated now.
    fn keep_limits(&self, state: &crate::State) {
        let undated = state.remarks.undated_rate_limits.iter();
        let undated = undated.map(|(key, limit)| Limit::new(key.0, jiff::Timestamp::now(), limit));
        if let Some(history) = &self.keeps_limits {
            // The run's own result does not depend on these, so a failure is not worth a notice.
            let _ = history.keep_limits(Limits::of(state).into_iter().chain(undated));
        }
    }

    fn has_telemetry(&self) -> bool {
        #[cfg(feature = "receive")]
        return self.telemetry;
        #[cfg(not(feature = "receive"))]
        false
    }

    fn has_budget_in_dollars(&self) -> bool {
        self.max_cost.or(self.shared_budget.as_ref().and_then(|it| it.max_cost)).is_some()
    }

    /// Why `cost` ends the run, if it does.
    fn passed_cost(&self, cost: Option<&RunCost>) -> Option<StopReason> {
        let cost = cost.filter(|_| self.has_budget_in_dollars())?;
        if self.max_cost.is_some_and(|limit| cost.dollars() > limit) {
            return Some(StopReason::MaxCost);
        }
        cost.has_unpriced_usage().then_some(StopReason::Unpriced)
    }

    #[cfg(feature = "receive")]
    fn switch_on_telemetry(&mut self, follower: &mut Follower) -> Result<(), Error> {
        if self.telemetry {
            let spec = telemetry::check(self.runtime(), &self.arguments)?;
            let receiver = follower.receive(super::Address::loopback(0))?;
            let (variables, arguments) = telemetry::switch_on(spec, receiver);
            self.variables.extend(variables);
            self.arguments.splice(..0, arguments);
        }
        Ok(())
    }

    fn has_budget(&self) -> bool {
        self.budget.max_tokens.is_some() || self.max_cost.is_some() || self.shared_budget.is_some()
    }

    fn open_account(&self) -> Result<Option<RunAccount>, Error> {
        let binding = &self.settings.template.binding;
        let budget = self.shared_budget.clone();
        match &self.settings.ledger {
            Some(path) => RunAccount::open(path, binding, budget, &self.prices).map(Some),
            None if budget.is_some() => Err(Error::NoLedger),
            None => Ok(None),
        }
    }

    /// Counts until the agent and its output have ended. Returns how it ended, and which budget
    /// stopped it if one did.
    fn watch(
        &self,
        agent: &Agent,
        progress: &mut Progress,
        notice: &mut impl FnMut(Error),
    ) -> (Exit, Option<StopReason>) {
        let mut interrupted: Option<(Instant, StopReason)> = None;
        let mut is_killed = false;
        loop {
            let is_ending = interrupted.is_some() && !is_killed && agent.has_processes();
            if let Some(exit) =
                agent.exit().filter(|_| progress.follower.streams_ended() && !is_ending)
            {
                return (exit, interrupted.map(|(_, reason)| reason));
            }
            if is_ending && interrupted.is_some_and(|(since, _)| since.elapsed() >= GRACE_PERIOD) {
                agent.kill();
                is_killed = true;
                continue;
            }
            let waits = [
                is_ending.then_some(GROUP_CHECK_INTERVAL),
                progress.account.as_ref().and_then(RunAccount::timeout),
                progress.search.timeout(),
            ];
            let stepped =
                progress.follower.step(waits.into_iter().flatten().min().unwrap_or(Duration::MAX));
            if let Err(error) = stepped {
                notice(error.into());
            }
            progress
                .search
                .look(agent, &mut progress.follower, false)
                .into_iter()
                .for_each(&mut *notice);
            if let Some(failure) = progress.publish() {
                notice(failure);
            }
            if interrupted.is_none()
                && let Some(reason) = self.passed_budget(progress)
                && agent.has_processes()
            {
                if let strays @ 1.. = agent.interrupt() {
                    notice(Error::StraysStopped(strays));
                }
                interrupted = Some((Instant::now(), reason));
            }
            // A commit waits for the disk, so it comes after the check of the budgets.
            progress.follower.commit();
            let failure = progress.account.as_mut().and_then(RunAccount::sync);
            progress.follower.notices().into_iter().chain(failure).for_each(&mut *notice);
        }
    }

    /// The budget that has been passed, if any. The run's own budget is named before a shared one.
    fn passed_budget(&self, progress: &mut Progress) -> Option<StopReason> {
        let Progress { follower, account, cost, .. } = progress;
        if self.passed_cost(cost.as_ref()).is_some() {
            // A stream may report before the record that names its model, or shows what is old.
            if follower.catch_up().is_ok()
                && let Some(cost) = cost
            {
                cost.update(follower.state());
            }
            if let Some(reason) = self.passed_cost(cost.as_ref()) {
                return Some(reason);
            }
        }
        // A sum that overflows is over any budget.
        let is_over = self.has_budget()
            && follower.is_over(&self.budget).unwrap_or_else(|error| error.code == Code::Overflow);
        match account.as_mut().and_then(RunAccount::excess) {
            _ if is_over && self.budget.max_tokens.is_some() => Some(StopReason::MaxTokens),
            excess => (is_over || excess.is_some()).then_some(StopReason::Budget),
        }
    }

    /// The runtime that the program is named after, such as Codex for `/usr/bin/codex`.
    fn runtime(&self) -> Option<Runtime> {
        command::runtime_of(&self.program)
    }
}
