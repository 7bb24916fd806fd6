//! The user's defaults, in `truetally/config.toml` under the platform's folder of configuration.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::error::RequestError;
use crate::read;
use crate::report::{self, Alias, Only};

const MAX_BYTES: u64 = 1 << 20;

/// The checked values of the file. Flags and variables win over them.
#[derive(Debug, Default)]
pub(super) struct Config {
    pub timezone: Option<TimeZone>,
    pub prices: Option<PathBuf>,
    pub aliases: Vec<Alias>,
    pub except: Vec<Only>,
    pub history: Option<bool>,
}

/// The file as it is written, with keys that are named as the flags.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    timezone: Option<String>,
    prices: Option<PathBuf>,
    alias: Vec<String>,
    except: Vec<String>,
    history: Option<bool>,
}

impl Config {
    /// This user's defaults, of which there are none without the file.
    pub fn of_user() -> Result<Self, RequestError> {
        let Some(folder) = dirs::config_dir().map(|folder| folder.join("truetally")) else {
            return Ok(Self::default());
        };
        let path = folder.join("config.toml");
        let mut text = String::new();
        let result = File::open(&path)
            .and_then(|file| read::settings(file, MAX_BYTES).read_to_string(&mut text));
        let config = match result {
            Ok(_) => Self::parse(&text, &folder),
            // A folder that may not be entered shows no file, as in the home of a service account.
            Err(error) if error.kind() == ErrorKind::NotFound || !path.exists() => {
                Ok(Self::default())
            }
            Err(error) => Err(error.to_string()),
        };
        config.map_err(|reason| RequestError::Config { path, reason })
    }

    /// A relative path of prices starts in `folder`.
    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let written: Written = toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            format!("line {line}: {}", error.message())
        })?;
        let timezone = written.timezone.as_deref().map(report::parse_zone).transpose();
        Ok(Self {
            timezone: timezone.map_err(|error| format!("timezone: {error}"))?,
            prices: written.prices.map(|path| folder.join(path)),
            aliases: parse_each("alias", &written.alias)?,
            except: parse_each("except", &written.except)?,
            history: written.history,
        })
    }
}

fn parse_each<T: FromStr<Err: Display>>(key: &str, texts: &[String]) -> Result<Vec<T>, String> {
    texts.iter().map(|text| text.parse().map_err(|error| format!("{key}: {error}"))).collect()
}
