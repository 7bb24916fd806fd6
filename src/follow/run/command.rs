//! What an agent's command line says about how its run can be counted and stopped.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::Runtime;
use crate::follow::Error;

/// The options with which some agent prints JSON, whether as events or as one document.
const JSON_OPTIONS: [&str; 7] = [
    "--json",
    "--format json",
    "--mode json",
    "--output-format json",
    "--output-format stream-json",
    "-o json",
    "-o stream-json",
];

/// How long an agent may take to print its help.
const HELP_TIMEOUT: Duration = Duration::from_secs(10);

/// The runtime that `program` is named after, such as Codex for `/usr/bin/codex`.
pub fn runtime_of(program: &OsStr) -> Option<Runtime> {
    let name = Path::new(program).file_stem()?.to_str()?;
    Runtime::from_name(name.trim_start_matches('.'))
}

/// Whether `arguments` have `option`, which is a flag or a flag and its value.
pub fn has_option(arguments: &[OsString], option: &str) -> bool {
    let (flag, value) = option.split_once(' ').map_or((option, None), |(a, b)| (a, Some(b)));
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    words.iter().enumerate().any(|(index, word)| {
        let next = words.get(index + 1).map(|next| &**next);
        let (name, given) = word.split_once('=').map_or((&**word, next), |(a, b)| (a, Some(b)));
        name == flag && value.is_none_or(|value| given == Some(value))
    })
}

/// Whether `runtime` prints events that name its thread from the start.
pub fn streams(runtime: Runtime, arguments: &[OsString]) -> bool {
    runtime.spec().launch.stream_options.iter().any(|option| has_option(arguments, option))
}

/// Whether the command asks for JSON. The arguments of a wrapper may hold a whole script.
pub fn asks_for_json(runtime: Option<Runtime>, arguments: &[OsString]) -> bool {
    let script = arguments.iter().filter_map(|word| word.to_str()).flat_map(str::split_whitespace);
    let words: Vec<_> = script.map(|word| word.trim_end_matches(';').into()).collect();
    let words = if runtime.is_some() { arguments } else { &words };
    JSON_OPTIONS.iter().any(|option| has_option(words, option))
}

/// Refuses a command to which no budget could be applied.
pub fn check_budget_can_hold(
    runtime: Runtime,
    arguments: &[OsString],
    has_telemetry: bool,
) -> Result<(), Error> {
    let launch = &runtime.spec().launch;
    let given = |options: &[&'static str]| {
        options.iter().copied().find(|option| has_option(arguments, option))
    };
    if let Some(option) = given(launch.remote_options) {
        return Err(Error::CannotStop(option));
    }
    match given(launch.unrecorded_options).zip(launch.stream_options.first()) {
        Some((option, &remedy)) if !has_telemetry && !streams(runtime, arguments) => {
            Err(Error::CannotCount { option, remedy })
        }
        _ => Ok(()),
    }
}

/// Whether the command's first argument is a subcommand that may hand its work to a daemon.
pub fn may_use_daemon(runtime: Runtime, arguments: &[OsString]) -> bool {
    let commands = runtime.spec().launch.commands_with_daemon;
    arguments.first().is_some_and(|first| commands.iter().any(|command| first == command))
}

/// Makes an agent do its work itself, and not in a daemon that would outlive a stop.
///
/// Releases without a daemon refuse the flag, as do most subcommands, so the agent's help is asked.
pub fn avoid_daemon(runtime: Runtime, program: &OsStr, arguments: &mut Vec<OsString>) {
    let spec = runtime.spec();
    let Some(flag) = spec.launch.no_daemon_flag else { return };
    let mut chosen = spec.client_flags.iter().chain(spec.launch.remote_options).chain([&flag]);
    let mut plain = spec.launch.commands_without_daemon.iter();
    if chosen.any(|it| has_option(arguments, it)) || plain.any(|it| has_option(arguments, it)) {
        return;
    }
    let is_command = |word: &&str| word.bytes().all(|byte| byte.is_ascii_lowercase());
    let command = arguments.first().and_then(|word| word.to_str()).filter(is_command);
    if help(program, command).is_some_and(|help| help.contains(flag)) {
        arguments.insert(command.is_some().into(), flag.into());
    }
}

fn help(program: &OsStr, command: Option<&str>) -> Option<String> {
    let mut file = tempfile::tempfile().ok()?;
    let mut asking = Command::new(program);
    asking.args(command).arg("--help").stdin(Stdio::null());
    asking.stdout(file.try_clone().ok()?).stderr(file.try_clone().ok()?);
    let (mut child, start) = (asking.spawn().ok()?, Instant::now());
    while child.try_wait().ok()?.is_none() {
        if start.elapsed() > HELP_TIMEOUT {
            child.kill().ok()?;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).ok()?;
    Some(text)
}

/// Whether the command is a client of a server, such as `opencode run --attach`. Such a client
/// may print nothing at all for a quick reply, so its thread must be found by its prompt.
pub(super) fn is_client(arguments: &[OsString]) -> bool {
    Runtime::agents().flat_map(|runtime| runtime.client_flags).any(|flag| {
        arguments.iter().any(|word| word.as_encoded_bytes().starts_with(flag.as_bytes()))
    })
}

/// Whether `prompt` equals some consecutive `arguments`. A client quotes them and joins them with
/// spaces, so quotes and backslashes are ignored.
pub(super) fn is_among(prompt: &str, arguments: &[OsString]) -> bool {
    let bare = |text: &str| text.replace(['"', '\\'], "").trim().to_owned();
    let words: Vec<_> = arguments.iter().map(|word| bare(&word.to_string_lossy())).collect();
    let prompt = bare(prompt);
    !prompt.is_empty()
        && (0..words.len())
            .any(|start| (start..words.len()).any(|end| words[start..=end].join(" ") == prompt))
}
