//! Follows a thread's context from request to request.
//!
//! Every request sends the whole context again, so what enters it is paid for until it leaves. The
//! context is kept as a sum of parts, and each request charges every part its present size.

use std::collections::BTreeMap;

use super::{Amount, CacheLoss, RequestRow, Tool};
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
    input_usd: f64,
    pub output_usd: f64,
    /// The dollars of one token that is read from the cache.
    cached_rate: f64,
}

impl Step {
    /// The request cost `usd`. Without the `rates` of cached input and of output, that is spread
    /// evenly over its tokens.
    pub fn new(
        entry: &Entry<'_>,
        model: Option<&str>,
        usage: Usage,
        usd: f64,
        rates: Option<(f64, f64)>,
    ) -> Self {
        let input = usage.tokens().input_tokens.unwrap_or(0);
        let mean = usd / usage.total().max(1) as f64;
        let (cached_rate, output_rate) = rates.unwrap_or((mean, mean));
        let output_usd = usd.min((usage.total() - input) as f64 * output_rate);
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
            input_usd: usd - output_usd,
            output_usd,
            cached_rate,
        }
    }

    /// The tokens of the input that were not read from the cache, and what each cost beyond one that
    /// was.
    fn uncached(&self) -> (u64, f64) {
        let tokens = self.input.saturating_sub(self.cached.unwrap_or(0));
        let extra = (self.input_usd - self.input as f64 * self.cached_rate).max(0.0);
        (tokens, extra / tokens.max(1) as f64)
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
    /// All that the context held when the report's window began.
    Earlier,
    Opening,
}

pub(super) struct Growth {
    pub requests: Vec<RequestRow>,
    /// The tools, with the one whose results were sent most often and at most length first.
    pub tools: Vec<Tool>,
    /// The tokens that each part took over all requests. They add up to the input of those
    /// requests.
    pub carried: BTreeMap<ContextPart, Amount>,
    /// What the lost caches cost beyond reading them. With `carried`, that is the price of the input.
    pub cache_loss_usd: f64,
}

/// The parts of the context. A part is charged only when its size changes, so that a request costs
/// no time for the parts that it leaves as they are.
#[derive(Default)]
struct Context {
    /// The size of each part, and the value of `sent` when it got that size.
    parts: BTreeMap<ContextPart, (u64, Amount)>,
    /// What one token has come to that was in every request so far.
    sent: Amount,
    carried: BTreeMap<ContextPart, Amount>,
}

impl Context {
    fn grow(&mut self, part: ContextPart, tokens: u64) {
        let size = self.take_out(&part);
        self.parts.insert(part, (size + tokens, self.sent));
    }

    /// Takes `excess` tokens out of the parts, in their order.
    fn shrink(&mut self, mut excess: u64) {
        while let Some(part) = self.parts.keys().next().filter(|_| excess > 0).cloned() {
            let size = self.take_out(&part);
            if size > excess {
                self.parts.insert(part, (size - excess, self.sent));
            }
            excess = excess.saturating_sub(size);
        }
    }

    /// Removes `part`, charges it for the requests that sent it at its last size, and returns that.
    fn take_out(&mut self, part: &ContextPart) -> u64 {
        let Some((size, since)) = self.parts.remove(part) else { return 0 };
        let carried = self.carried.entry(part.clone()).or_default();
        carried.add(
            size * (self.sent.tokens - since.tokens),
            size as f64 * (self.sent.usd - since.usd),
        );
        size
    }
}

impl Growth {
    /// If the thread began before the first of the `steps`, its opening context is unknown.
    pub fn of(steps: &[Step], began_earlier: bool) -> Self {
        let mut cache_loss_usd = 0.0;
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
            let cache_loss =
                before.filter(|_| has_cache).and_then(|before| step.cache_loss(before));
            let (uncached, surcharge) = step.uncached();
            // Nothing could have kept the cache across a compaction, so that loss has no price.
            let lost =
                cache_loss.filter(|_| !after_compaction).map_or(0, |it| it.tokens).min(uncached);
            cache_loss_usd += lost as f64 * surcharge;
            let mut shared_usd = step.input_usd - lost as f64 * surcharge;
            match before {
                None if began_earlier => context.grow(ContextPart::Earlier, step.input),
                None => context.grow(ContextPart::Opening, step.input),
                Some(_) if after_compaction || step.input < previous / 2 => {
                    let opening = if began_earlier { 0 } else { steps[0].input.min(step.input) };
                    context.shrink(u64::MAX);
                    context.grow(ContextPart::Opening, opening);
                    context.grow(ContextPart::Summary, step.input - opening);
                }
                Some(_) if step.input < previous => context.shrink(previous - step.input),
                Some(before) => {
                    // What is new pays for not being in the cache yet.
                    let growth = step.input - previous;
                    let new_usd = growth.min(uncached - lost) as f64 * surcharge;
                    shared_usd -= new_usd;
                    for (part, tokens) in additions(before, growth) {
                        let usd = new_usd * tokens as f64 / growth.max(1) as f64;
                        context.carried.entry(part.clone()).or_default().add(0, usd);
                        if let ContextPart::Tool(name) = &part {
                            tools.entry(name.clone()).or_default().added_tokens += tokens;
                        }
                        context.grow(part, tokens);
                    }
                }
            }
            context.sent.add(1, shared_usd / step.input.max(1) as f64);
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
                cache_loss,
            });
        }
        context.shrink(u64::MAX);
        let carried = context.carried;
        let named = tools.into_iter().map(|(name, tool)| Tool {
            name: name.to_string(),
            carried_tokens: carried.get(&ContextPart::Tool(name)).map_or(0, |it| it.tokens),
            ..tool
        });
        let mut tools: Vec<_> = named.collect();
        tools.sort_by_key(|tool| std::cmp::Reverse(tool.carried_tokens));
        Self { requests, tools, carried, cache_loss_usd }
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
