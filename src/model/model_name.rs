//! The ways in which agents and clouds decorate a model's name.

/// `name` without the size of context that Claude Code appends, as in `claude-opus-5[1m]`.
pub(crate) fn without_context_size(name: &str) -> &str {
    let stem = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    stem.map_or(name, |(stem, _)| stem)
}

/// Whether `name` is an ARN, or an id such as `us.anthropic.claude-opus-5-v1:0`.
pub(crate) fn is_bedrock_id(name: &str) -> bool {
    name.starts_with("arn:aws") || without_namespace(name).is_some()
}

/// `name` after its first dot, if only a word such as `anthropic` or `us-gov` comes before that.
fn without_namespace(name: &str) -> Option<&str> {
    let (namespace, rest) = name.split_once('.')?;
    namespace.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-').then_some(rest)
}

/// What all the spellings of one model have in common. It has no path, namespace, revision or date,
/// so `us.anthropic.claude-haiku-4-5-20251001-v1:0` and `claude-haiku-4-5@20251001` both give
/// `claude-haiku-4-5`.
pub(crate) fn base(name: &str) -> String {
    let name = without_context_size(name).to_lowercase();
    let mut rest = name.rsplit('/').next().unwrap_or_default();
    if is_bedrock_id(rest) {
        while let Some(after) = without_namespace(rest) {
            rest = after;
        }
        rest = without_number(rest, "-v", |revision| revision.len() <= 3);
    }
    rest = rest.split('@').next().unwrap_or_default();
    rest = without_number(rest, "-", |date| date.len() == 8);
    // Gateways write `claude-opus-4.5` for Anthropic's `claude-opus-4-5`.
    if rest.starts_with("claude") { rest.replace('.', "-") } else { rest.to_owned() }
}

/// Whether two names are spellings of one model.
pub(crate) fn is_same_model(one: &str, other: &str) -> bool {
    one == other || base(one) == base(other)
}

/// `name` without its last `separator` and the number after that, if the number `fits`.
fn without_number<'a>(name: &'a str, separator: &str, fits: fn(&str) -> bool) -> &'a str {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    let parts = name.rsplit_once(separator).filter(|(_, end)| is_number(end) && fits(end));
    parts.map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_model_has_one_base() {
        for name in [
            "claude-haiku-4-5",
            "claude-haiku-4-5-20251001[1m]",
            "claude-haiku-4-5@20251001",
            "anthropic/Claude-Haiku-4.5",
            "us-gov.anthropic.claude-haiku-4-5-20251001-v1:0",
            "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-haiku-4-5-v1",
        ] {
            assert_eq!(super::base(name), "claude-haiku-4-5", "{name}");
        }
        for name in ["gpt-5.5", "deepseek-v3", "kimi-k2.5", "glm-4.6"] {
            assert_eq!(super::base(name), name);
        }
    }
}
