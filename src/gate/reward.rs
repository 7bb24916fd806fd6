//! The file in which an independent check says whether an attempt solved its task.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::error::GateError;
use super::layout;
use crate::read;

const NAMES: [&str; 2] = ["reward.txt", "reward.json"];
const MAX_BYTES: u64 = 1 << 20;

/// Whether the attempt at `entry` solved its task, if a file says so. That is `reward.txt` in the
/// attempt's folder, or `1.reward.txt` beside the attempt `1.jsonl`.
pub fn of_attempt(entry: &Path) -> Result<Option<bool>, GateError> {
    let stem = layout::entry_name(entry);
    let beside = NAMES.map(|name| entry.with_file_name(format!("{stem}.{name}")));
    let mut files = NAMES.map(|name| entry.join(name)).into_iter().chain(beside);
    files.find(|path| path.is_file()).map(read_file).transpose()
}

fn read_file(path: PathBuf) -> Result<bool, GateError> {
    let text = File::open(&path).and_then(|it| io::read_to_string(read::settings(it, MAX_BYTES)));
    let reward = text.ok().and_then(|text| serde_json::from_str(&text).ok());
    reward.as_ref().and_then(is_solved).ok_or(GateError::BadReward(path))
}

/// A reward of 1 or more means solved. Of several rewards the one named `reward` decides, and
/// without that one, all must be earned.
pub fn is_solved(reward: &Value) -> Option<bool> {
    match reward {
        Value::Bool(is_solved) => Some(*is_solved),
        Value::Number(reward) => Some(reward.as_f64()? >= 1.0),
        Value::Object(rewards) if rewards.contains_key("reward") => is_solved(&rewards["reward"]),
        Value::Object(rewards) if !rewards.is_empty() => {
            rewards.values().try_fold(true, |all, reward| Some(is_solved(reward)? && all))
        }
        _ => None,
    }
}
