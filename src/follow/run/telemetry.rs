//! Points one run of an agent at our receiver, with no file edited.
//!
//! That would take the events away from an exporter of the user's own, and send us its headers, in
//! which keys travel. So a run is refused wherever such an exporter may be set.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{env, fs};

use crate::Runtime;
use crate::follow::Error;
use crate::runtimes::{Telemetry, URL};

/// The variables by which any OpenTelemetry SDK is told where to send logs and spans, and with what.
const EXPORTER_VARIABLES: [&str; 6] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
    "OTEL_EXPORTER_OTLP_LOGS_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
];

/// How to switch on the telemetry of `runtime`, unless the user has an exporter.
pub fn check(
    runtime: Option<Runtime>,
    arguments: &[OsString],
) -> Result<&'static Telemetry, Error> {
    let runtime = runtime.ok_or(Error::NoTelemetry)?;
    let spec = runtime.spec().telemetry.ok_or(Error::NoTelemetry)?;
    let is_set =
        |name: &&&str| env::var_os(name).is_some_and(|value| !value.is_empty() && value != "none");
    if let Some(name) = EXPORTER_VARIABLES.iter().chain(spec.exporter_variables).find(is_set) {
        return Err(Error::OwnExporter((*name).into()));
    }
    let names_exporter = |text: &str| {
        let mut settings = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        settings.any(|line| spec.exporter_words.iter().any(|word| line.contains(word)))
    };
    let is_setting = |word: &str| word.starts_with(['{', '-']) || word.starts_with("otel");
    let mut words = arguments.iter().filter_map(|word| word.to_str());
    if words.any(|word| is_setting(word) && names_exporter(word)) {
        return Err(Error::OwnExporter("the command".into()));
    }
    let given = arguments.windows(2).filter(|pair| pair[0] == "--settings");
    let files = settings_files(runtime, spec).chain(given.map(|pair| PathBuf::from(&pair[1])));
    for file in files.filter(|file| file.is_file()) {
        if fs::read(&file).is_ok_and(|bytes| names_exporter(&String::from_utf8_lossy(&bytes))) {
            return Err(Error::OwnExporter(file.display().to_string()));
        }
    }
    Ok(spec)
}

/// The user's settings, and those of the project and of the system.
fn settings_files(runtime: Runtime, spec: &'static Telemetry) -> impl Iterator<Item = PathBuf> {
    let homes = crate::read::local::folders(&runtime.spec().files);
    let here = env::current_dir().unwrap_or_default();
    let of_projects: Vec<_> = (here.ancestors())
        .flat_map(|folder| spec.other_settings.iter().map(|file| folder.join(file)))
        .collect();
    homes.into_iter().map(|home| home.join(spec.user_settings)).chain(of_projects)
}

/// The variables and the first arguments that make the agent send its events to `receiver`.
pub fn switch_on(spec: &Telemetry, receiver: SocketAddr) -> (Vec<(String, String)>, Vec<OsString>) {
    let fill = |text: &str| text.replace(URL, &format!("http://{receiver}"));
    let variables = spec.variables.iter().map(|&(name, value)| (name.to_owned(), fill(value)));
    // The events hold prompts, which must not go through a proxy on their way to this machine.
    let exempt = ["NO_PROXY", "no_proxy"].into_iter().find_map(|name| env::var(name).ok());
    let exempt: Vec<_> = exempt.into_iter().chain([receiver.ip().to_string()]).collect();
    let direct = ["NO_PROXY", "no_proxy"].map(|name| (name.to_owned(), exempt.join(",")));
    (
        variables.chain(direct).collect(),
        spec.arguments.iter().map(|word| fill(word).into()).collect(),
    )
}
