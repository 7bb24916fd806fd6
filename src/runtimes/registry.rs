//! Makes [`Runtime`], [`Format`] and the dispatch to each format out of the list of runtimes.
//!
//! The dispatch is a `match` on an enum, so every call on the hot path is static.

use std::fmt;
use std::path::Path;

use super::{Format, FormatSpec, Rules, Runtime};
use crate::model::{Binding, Id, Version};

/// Each runtime's module must have a `SPEC`, and a [`Translator`](super::Translator) named after
/// each of its formats.
macro_rules! registry {
    ($(
        $(#[doc = $about:literal])* $(#[cfg($only:meta)])? $runtime:ident in $module:ident {
            $($(#[doc = $format_about:literal])* $format:ident,)*
        }
    )*) => {
        $crate::runtimes::registry::registry! { @each
            [$($(#[doc = $about])* #[cfg(all($($only)?))] $runtime in $module,)*]
            $(#[cfg(all($($only)?))] $runtime in $module {
                $($(#[doc = $format_about])* $format,)*
            })*
        }
    };
    (@each
        [$($(#[$attribute:meta])* $listed:ident in $folder:ident,)*]
        $(#[$only:meta] $runtime:ident in $module:ident {
            $($(#[$format_about:meta])* $format:ident,)*
        })*
    ) => {
        /// The agent that wrote a capture.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(into = "&'static str", try_from = "String")]
        #[non_exhaustive]
        pub enum Runtime {
            $($(#[$attribute])* $listed,)*
        }

        /// An interface through which a runtime reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(into = "&'static str", try_from = "String")]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$only] $(#[$format_about])* $format,)*)*
        }

        impl Runtime {
            /// Every runtime, in sort order.
            pub const ALL: &[Self] = &[$(#[$only] Self::$runtime),*];

            pub(crate) const fn spec(self) -> &'static RuntimeSpec {
                match self { $(#[$only] Self::$runtime => &$module::SPEC,)* }
            }
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$($(#[$only] Self::$format,)*)*];

            /// The runtime that writes it.
            pub const fn runtime(self) -> Runtime {
                match self { $($(#[$only] Self::$format => Runtime::$runtime,)*)* }
            }

            pub(crate) const fn spec(self) -> &'static FormatSpec {
                match self { $($(#[$only] Self::$format => &<$module::$format>::SPEC,)*)* }
            }

            /// The format of which `event` is evidence.
            pub(crate) fn recognise(event: $crate::json::Value<'_>) -> Option<Self> {
                if !event.has_members() {
                    return None;
                }
                let name = event.get("type").str().unwrap_or_default();
                let claims = |format: &Self| match format {
                    $($(#[$only] Self::$format => <$module::$format>::recognise(event, name),)*)*
                };
                let mut claimants = Self::ALL.iter().copied().filter(claims);
                let first = claimants.next()?;
                claimants.find(|other| other.spec().resembles == Some(first)).or(Some(first))
            }

            /// See [`Translator::decode`].
            #[inline]
            pub(crate) fn decode(self, event: $crate::json::Value<'_>) -> Option<Decoded<AnyEvent>> {
                Some(match self {
                    $($(#[$only] Self::$format => <$module::$format>::decode(event)?.map(AnyEvent::$format),)*)*
                })
            }

            /// `decoded`, with those of the remarks of `event` that are `wanted`.
            pub(crate) fn with_remarks(
                self,
                decoded: Decoded<AnyEvent>,
                event: $crate::json::Value<'_>,
                wanted: $crate::model::Remarks,
            ) -> Decoded<AnyEvent> {
                let mut out = Remarked { wanted, found: Vec::new() };
                match self { $($(#[$only] Self::$format => <$module::$format>::remarks(event, &mut out),)*)* }
                let wrap = |event, found| AnyEvent::Remarked(Box::new((event, found)));
                match decoded {
                    _ if out.found.is_empty() => decoded,
                    Decoded::Ignored => Decoded::Event(wrap(None, out.found)),
                    _ => decoded.map(|event| wrap(Some(event), out.found)),
                }
            }

            /// See [`Translator::is_bulk`].
            #[inline(always)]
            pub(crate) fn is_bulk(self, line: &[u8], earlier: &mut $crate::runtimes::EarlierUsage) -> bool {
                match self { $($(#[$only] Self::$format => <$module::$format>::is_bulk(line, earlier),)*)* }
            }

            /// See [`Translator::skim`].
            #[inline]
            pub(crate) fn skim(self, line: &[u8]) -> Option<(Decoded<AnyEvent>, &[u8])> {
                match self {
                    $($(#[$only] Self::$format => <$module::$format>::skim(line)
                        .map(|(event, unread)| (event.map(AnyEvent::$format), unread)),)*)*
                }
            }
        }

        /// An event of any format.
        #[derive(Debug)]
        pub(crate) enum AnyEvent {
            $($(#[$only] $format(<$module::$format as Translator>::Event),)*)*
            Remarked(Box<(Option<AnyEvent>, Vec<$crate::model::Remark>)>),
        }

        impl AnyEvent {
            /// See [`Translator::may_be_quoted_in_noise`].
            pub(crate) fn may_be_quoted_in_noise(&self) -> bool {
                match self {
                    $($(#[$only] Self::$format(event) => <$module::$format>::may_be_quoted_in_noise(event),)*)*
                    Self::Remarked(remarked) => remarked.0.as_ref().is_some_and(Self::may_be_quoted_in_noise),
                }
            }
        }

        /// The translator of any format.
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub(crate) enum AnyTranslator {
            $($(#[$only] $format(Box<$module::$format>),)*)*
        }

        impl AnyTranslator {
            pub(crate) fn new(format: Format) -> Self {
                match format { $($(#[$only] Format::$format => Self::$format(Box::default()),)*)* }
            }

            /// See [`Translator::fold`].
            #[inline]
            pub(crate) fn fold(&mut self, event: AnyEvent, out: &mut Emitter) -> Result<(), $crate::model::Code> {
                match (self, event) {
                    $($(#[$only] (Self::$format(translator), AnyEvent::$format(event)) => translator.fold(event, out),)*)*
                    (translator, AnyEvent::Remarked(remarked)) => translator.fold_remarked(*remarked, out),
                    _ => Err($crate::model::Code::MixedInterfaces),
                }
            }

            #[cold]
            fn fold_remarked(
                &mut self,
                (event, remarks): (Option<AnyEvent>, Vec<$crate::model::Remark>),
                out: &mut Emitter,
            ) -> Result<(), $crate::model::Code> {
                event.map_or(Ok(()), |event| self.fold(event, out))?;
                let review = |remark| match self { $($(#[$only] Self::$format(translator) => translator.review(remark),)*)* };
                for remark in remarks.into_iter().filter_map(review) {
                    out.remark(remark);
                }
                Ok(())
            }

            /// See [`Translator::close`].
            pub(crate) fn close(&mut self, out: &mut Emitter) {
                match self { $($(#[$only] Self::$format(translator) => translator.close(out),)*)* }
            }

            /// See [`Translator::has_unstated_turn`].
            pub(crate) fn has_unstated_turn(&self) -> bool {
                match self { $($(#[$only] Self::$format(translator) => translator.has_unstated_turn(),)*)* }
            }
        }
    };
}

pub(super) use registry;

impl Runtime {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The runtime with that [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|runtime| runtime.name() == name)
    }

    /// The runtime that this one [derives from](super::RuntimeSpec::derives_from), or else this one.
    pub(crate) fn base(self) -> Self {
        self.spec().derives_from.unwrap_or(self)
    }

    /// The runtime's name, if it derives from another.
    pub(crate) fn derivative_name(self) -> Option<Id> {
        self.spec().derives_from.map(|_| self.name().into())
    }

    /// How the runtime's sources combine.
    pub(crate) fn rules(self) -> &'static Rules {
        &self.spec().rules
    }

    /// The formats that it writes.
    pub fn formats(self) -> impl Iterator<Item = Format> + Clone {
        Format::ALL.iter().copied().filter(move |format| format.runtime() == self)
    }

    /// The specs of the real agents, which leaves out the writer of normalized records.
    #[cfg(feature = "read")]
    pub(crate) fn agents() -> impl Iterator<Item = &'static super::RuntimeSpec> + Clone {
        Self::ALL.iter().filter(|&&runtime| runtime != Self::Unknown).map(|runtime| runtime.spec())
    }
}

impl Format {
    /// The format of the batches that a receiver of telemetry gets.
    #[cfg(feature = "receive")]
    pub(crate) const RECEIVED: Self = Self::Otlp;

    /// The name that `--format` takes, such as `codex-exec`.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The format with that [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.name() == name)
    }

    /// Whether it is the output of one invocation, rather than the runtime's own record.
    pub fn is_stream(self) -> bool {
        self.spec().role == super::SourceRole::Stream
    }

    /// Whether it is a record that counts in place of its thread's streams, as a Codex rollout does.
    pub(crate) fn replaces_streams(self) -> bool {
        self.spec().is_record() && self.runtime().rules().record_replaces_streams
    }

    /// Whether a capture of this format can hold a thread of `runtime`.
    pub(crate) fn may_be_of(self, runtime: Runtime) -> bool {
        self.runtime().base() == runtime.base() || self == Self::Otlp
    }

    /// Whether a capture of this format opens as one of `other` does, so that only a later line
    /// tells the two apart.
    pub(crate) fn shares_header_with(self, other: Self) -> bool {
        self.spec().resembles == Some(other) && self.runtime() == other.runtime()
    }

    /// The format of a file that is named as only one runtime names its files.
    pub(crate) fn by_name(path: &Path) -> Option<Self> {
        Runtime::ALL.iter().find_map(|runtime| (runtime.spec().files.format_by_name)(path))
    }
}

impl FormatSpec {
    /// Whether the runtime keeps it for itself, as Codex does its rollouts.
    pub(crate) fn is_record(&self) -> bool {
        self.role == super::SourceRole::Record
    }
}

impl Binding {
    /// The version declared for `runtime`. A label that is no version declares nothing.
    pub fn version(&self, runtime: Runtime) -> Option<Version> {
        self.version_of(runtime.name())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<Runtime> for &'static str {
    fn from(runtime: Runtime) -> Self {
        runtime.name()
    }
}

impl TryFrom<String> for Runtime {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Self::from_name(&name).ok_or("an unknown runtime")
    }
}

impl From<Format> for &'static str {
    fn from(format: Format) -> Self {
        format.name()
    }
}

impl TryFrom<String> for Format {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Self::from_name(&name).ok_or("an unknown format")
    }
}
