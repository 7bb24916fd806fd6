//! `steps` agrees with a plain reading of its contract, written with serde_json.

#![no_main]

use std::collections::HashMap;

use serde_json::{Value, json};
use truetally::MAX_TOKENS;
use truetally::steps::{Envelope, Steps, StepsError};

fn is_blank(text: &str) -> bool {
    text.chars().all(|letter| letter == '\u{feff}' || letter.is_whitespace() && letter != '\u{85}')
}

fn id(value: &Value) -> Result<&str, StepsError> {
    let fits = |id: &&str| (1..=256).contains(&id.encode_utf16().count());
    value.as_str().filter(fits).ok_or(StepsError::Identity)
}

/// The inner `None` is JSON that serde_json cannot hold, such as a lone surrogate.
fn parse(text: &[u8]) -> Result<Option<Value>, StepsError> {
    let text = str::from_utf8(text).map_err(|_| StepsError::Json)?;
    serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|_| StepsError::Json)?;
    Ok(serde_json::from_str(text).ok())
}

fn reference(envelope: &[u8]) -> Result<Option<Steps>, StepsError> {
    let Some(envelope) = parse(envelope)? else { return Ok(None) };
    let members = envelope.as_object().filter(|members| members.len() == 1);
    let events = members.and_then(|members| members.get("events_json")?.as_str());
    let (mut seen, mut tokens) = (HashMap::new(), 0);
    for line in events.ok_or(StepsError::Input)?.split('\n').filter(|line| !is_blank(line)) {
        let Some(event) = parse(line.as_bytes())? else { return Ok(None) };
        if event["type"].as_str().ok_or(StepsError::Event)? != "step_finish" {
            continue;
        }
        let part = &event["part"];
        let step = Some(id(&part["id"])?).filter(|id| !is_blank(id)).ok_or(StepsError::Identity)?;
        let is_count =
            |total: &f64| total.fract() == 0.0 && (0.0..=MAX_TOKENS as f64).contains(total);
        let total =
            part["tokens"]["total"].as_f64().filter(is_count).ok_or(StepsError::Total)? as u64;
        let scopes = [part.get("sessionID"), part.get("messageID"), event.get("sessionID")];
        scopes.iter().flatten().try_for_each(|scope| id(scope).map(drop))?;
        let content = json!([total, scopes]);
        match seen.insert(step.to_owned(), content.clone()) {
            Some(first) if first != content => return Err(StepsError::Conflict),
            Some(_) => {}
            None => tokens += total,
        }
        if tokens > MAX_TOKENS {
            return Err(StepsError::Overflow);
        }
    }
    let steps = Steps { tokens, steps: seen.len() as u64 };
    if seen.is_empty() { Err(StepsError::NoMeasurements) } else { Ok(Some(steps)) }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The input serves as the envelope, and as the events inside one.
    let wrapped = json!({"events_json": String::from_utf8_lossy(data)}).to_string();
    for text in [data, wrapped.as_bytes()] {
        let mut envelope = Envelope::default();
        let ours = text
            .chunks(97)
            .try_for_each(|chunk| envelope.feed(chunk))
            .and_then(|()| envelope.finish());
        if let Some(expected) = reference(text).transpose() {
            assert_eq!(ours, expected);
        }
    }
});
