//! Follows a thread's context from request to request.
//!
//! Every request sends the whole context again, so what enters it is paid for until it leaves. The
//! context is kept as a sum of parts, and each request charges every part its present size.

use std::collections::BTreeMap;

use super::{CacheLoss, RequestRow, Tool};
use crate::model::Id;
use crate::{Entry, Time, Usage};

/// The shortest prefix that providers cache. A smaller miss does not count as a lost cache.
const MIN_CACHED_TOKENS: u64 = 1024;

/// One request of the thread.
pub(super) struct Step {
    pub time: Option<Time>,
    pub path: String,
    pub line: u64,
    /// The tools that the request called, each with the bytes of its result.
    pub calls: Vec<(Id, Option<u64>)>,
    pub follows_compaction: bool,
    model: Option<String>,
    input: u64,
    cached: Option<u64>,
    output: u64,
}

impl Step {
    pub fn new(entry: &Entry<'_>, model: Option<&str>, usage: Usage) -> Self {
        let input = usage.tokens().input_tokens.unwrap_or(0);
        Self {
            time: entry.time,
            path: entry.path.to_owned(),
            line: entry.line.unwrap_or(0),
            calls: Vec::new(),
            follows_compaction: false,
            model: model.map(Into::into),
            input,
            cached: usage.tokens().cached_input_tokens,
            output: usage.total() - input,
        }
    }

    /// The input that the request `before` sent too, if most of it was not read from the cache this
    /// time.
    fn cache_loss(&self, before: &Self) -> Option<CacheLoss> {
        let repeated = before.input.min(self.input);
        let tokens = repeated.saturating_sub(self.cached?);
        (tokens >= MIN_CACHED_TOKENS && tokens > repeated / 2).then(|| CacheLoss {
            tokens,
            after_model_change: self.model != before.model,
            idle_seconds: (self.time.zip(before.time))
                .map(|(now, then)| now.millis().saturating_sub(then.millis()) / 1000),
        })
    }
}

/// A part of the context. When the context shrinks a little, the parts are reduced in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ContextPart {
    Answers,
    Tool(Id),
    Prompts,
    Summary,
    Opening,
}

pub(super) struct Growth {
    pub requests: Vec<RequestRow>,
    /// The tools, with the one whose results were sent most often and at most length first.
    pub tools: Vec<Tool>,
    /// The tokens that each part took over all requests. They add up to the input of those
    /// requests.
    pub carried: BTreeMap<ContextPart, u64>,
}

/// The parts of the context. A part is charged only when its size changes, so that a request costs
/// no time for the parts that it leaves as they are.
#[derive(Default)]
struct Context {
    /// The size of each part, and how many requests had been sent when it got that size.
    parts: BTreeMap<ContextPart, (u64, u64)>,
    requests: u64,
    carried: BTreeMap<ContextPart, u64>,
}

impl Context {
    fn grow(&mut self, part: ContextPart, tokens: u64) {
        let size = self.take_out(&part);
        self.parts.insert(part, (size + tokens, self.requests));
    }

    /// Takes `excess` tokens out of the parts, in their order.
    fn shrink(&mut self, mut excess: u64) {
        while let Some(part) = self.parts.keys().next().filter(|_| excess > 0).cloned() {
            let size = self.take_out(&part);
            if size > excess {
                self.parts.insert(part, (size - excess, self.requests));
            }
            excess = excess.saturating_sub(size);
        }
    }

    /// Removes `part`, charges it for the requests that sent it at its last size, and returns that.
    fn take_out(&mut self, part: &ContextPart) -> u64 {
        let Some((size, since)) = self.parts.remove(part) else { return 0 };
        *self.carried.entry(part.clone()).or_default() += size * (self.requests - since);
        size
    }
}

impl Growth {
    pub fn of(steps: &[Step]) -> Self {
        let mut context = Context::default();
        let (mut requests, mut tools) = (Vec::new(), BTreeMap::<Id, Tool>::new());
        let has_cache = steps.iter().any(|step| step.cached > Some(0));
        let mut is_compacting = false;
        for (index, step) in steps.iter().enumerate() {
            let before = index.checked_sub(1).map(|index| &steps[index]);
            let previous = before.map_or(0, |before| before.input);
            // The request after a compaction's mark may be the one that writes the summary, so the
            // context may shrink only one request later.
            is_compacting = step.follows_compaction
                || is_compacting && before.is_some_and(|before| before.follows_compaction);
            let after_compaction = step.input < previous && is_compacting;
            is_compacting &= !after_compaction;
            match before {
                None => context.grow(ContextPart::Opening, step.input),
                Some(_) if after_compaction || step.input < previous / 2 => {
                    let opening = steps[0].input.min(step.input);
                    context.shrink(u64::MAX);
                    context.grow(ContextPart::Opening, opening);
                    context.grow(ContextPart::Summary, step.input - opening);
                }
                Some(_) if step.input < previous => context.shrink(previous - step.input),
                Some(before) => {
                    for (part, tokens) in additions(before, step.input - previous) {
                        if let ContextPart::Tool(name) = &part {
                            tools.entry(name.clone()).or_default().added_tokens += tokens;
                        }
                        context.grow(part, tokens);
                    }
                }
            }
            context.requests += 1;
            for (name, bytes) in &step.calls {
                let tool = tools.entry(name.clone()).or_default();
                tool.calls += 1;
                tool.result_bytes += bytes.unwrap_or(0);
            }
            let mut names: Vec<_> = before
                .iter()
                .flat_map(|step| &step.calls)
                .map(|(name, _)| name.to_string())
                .collect();
            names.sort();
            names.dedup();
            requests.push(RequestRow {
                time: step.time.and_then(Time::to_rfc3339),
                input_tokens: step.input,
                cached_input_tokens: step.cached,
                output_tokens: step.output,
                growth: step.input as i64 - previous as i64,
                tools: names,
                after_compaction,
                cache_loss: before.filter(|_| has_cache).and_then(|before| step.cache_loss(before)),
            });
        }
        context.shrink(u64::MAX);
        let carried = context.carried;
        let named = tools.into_iter().map(|(name, tool)| Tool {
            name: name.to_string(),
            carried_tokens: carried.get(&ContextPart::Tool(name)).copied().unwrap_or(0),
            ..tool
        });
        let mut tools: Vec<_> = named.collect();
        tools.sort_by_key(|tool| std::cmp::Reverse(tool.carried_tokens));
        Self { requests, tools, carried }
    }
}

/// Splits the `growth` that follows `step`: its own answer, then its tools' results in proportion to
/// their sizes, and then whatever else came.
fn additions(step: &Step, growth: u64) -> Vec<(ContextPart, u64)> {
    let answer = growth.min(step.output);
    let rest = growth - answer;
    let size = |bytes: &Option<u64>| u128::from(bytes.unwrap_or(0).max(1));
    let all_bytes: u128 = step.calls.iter().map(|(_, bytes)| size(bytes)).sum();
    let share = |bytes| (u128::from(rest) * size(bytes) / all_bytes) as u64;
    let results =
        step.calls.iter().map(|(tool, bytes)| (ContextPart::Tool(tool.clone()), share(bytes)));
    let mut parts: Vec<_> = results.collect();
    let left = rest - parts.iter().map(|(_, tokens)| tokens).sum::<u64>();
    parts.extend([(ContextPart::Answers, answer), (ContextPart::Prompts, left)]);
    parts
}
