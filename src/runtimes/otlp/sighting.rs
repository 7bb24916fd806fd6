//! What one record of telemetry says of a request, in words that all the agents share.

use std::sync::Arc;

use super::Record;
use crate::model::{
    Binding, Code, Fact, Fingerprint, Id, Label, Purpose, Request, Role, Time, Until, Usage, id,
};
use crate::runtimes::{Decoded, Emitter, Runtime, ThreadKey};

#[derive(Debug)]
pub(crate) struct Sighting {
    pub(super) thread: ThreadKey,
    pub(super) time: Option<Time>,
    /// Tells the record from all others, and is the same if it is delivered twice.
    pub(super) key: Fingerprint,
    pub(super) happened: Happened,
    /// The attributes of the record's resource. Only those that the user names are kept.
    pub(super) resource: Arc<[(Id, Id)]>,
}

#[derive(Debug)]
pub(crate) enum Happened {
    /// A request began. If nothing ends it, it was lost.
    Began,
    /// The provider refused a request that had begun, and billed nothing.
    Refused,
    Ended(Spent),
    /// The record repeats the usage of events in another signal, which is the one that counts.
    Repeated,
}

#[derive(Debug, Default)]
pub(crate) struct Spent {
    /// `None` if the request reported none.
    pub(crate) usage: Option<Usage>,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) tier: Option<Id>,
    pub(crate) purpose: Option<Purpose>,
    /// The reply broke off, so the provider may bill more than this.
    pub(crate) is_cut: bool,
}

impl Sighting {
    /// What `record` says of the thread that its attribute `thread_key` names.
    pub(crate) fn of(
        record: &Record<'_>,
        (runtime, thread_key): (Runtime, &str),
        key: Fingerprint,
        happened: Happened,
    ) -> Decoded<Self> {
        // A fleet may leave session ids out of its telemetry. The requests still count.
        let thread = record.attributes.id(thread_key).unwrap_or_else(|| id::local("telemetry"));
        let thread = ThreadKey::new(runtime, thread);
        Decoded::Event(Self {
            thread,
            time: record.time(),
            key,
            happened,
            resource: Arc::default(),
        })
    }

    pub(crate) fn state(self, out: &mut Emitter) {
        let Self { thread, time, key, happened, resource } = self;
        out.thread = thread;
        out.time = time;
        let mut stated = Binding::default();
        for (name, value) in resource.iter().filter(|(name, _)| out.wants_label(name)) {
            if Label::new(name, value).is_ok() {
                stated.labels.insert(name.to_string(), value.to_string());
            }
        }
        let stated = Some(stated).filter(Binding::is_claim);
        if stated.as_ref() != out.scope.stated.as_deref() {
            out.scope.stated = stated.map(Into::into);
        }
        let mark =
            |role| Fact::Request(Request::new((*id::local(key)).into(), Usage::ZERO).in_role(role));
        match happened {
            Happened::Began => out.fact(mark(Role::Begun)),
            Happened::Refused => out.fact(mark(Role::Refused)),
            Happened::Repeated => {
                let until = Until::Thread(out.thread.id.clone());
                out.gap_until(Code::UsageNotReported, Fingerprint::of("signal"), until);
            }
            Happened::Ended(Spent { usage, model, provider, tier, purpose, is_cut }) => {
                out.scope.model = model;
                out.scope.provider = provider;
                out.scope.tier = tier;
                out.scope.purpose = purpose;
                match usage.filter(|usage| usage.total() > 0) {
                    Some(usage) => {
                        let echo = Request::new(id::of_echo(key), usage).in_role(Role::Echo);
                        out.fact(Fact::Request(Request { is_final: !is_cut, ..echo }));
                    }
                    None => {
                        // The request is over, and must not count as lost a second time.
                        out.fact(mark(Role::Refused));
                        if !is_cut {
                            out.gap(Code::UsageNotReported, key);
                        }
                    }
                }
                if is_cut {
                    out.gap(Code::LostRequest, key);
                }
                out.scope.purpose = None;
            }
        }
    }
}
