"""The fields of `--json`, with underscores. docs/summary.md describes each.

A count that was not measured is `None`, never 0.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from ._options import camel_case

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Usage:
    coverage: Literal["reported", "partial"]
    total_tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cache_write_input_tokens: int | None
    cache_write_5m_input_tokens: int | None = None
    cache_write_1h_input_tokens: int | None = None
    reasoning_output_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class Turns:
    completed: int
    failed: int
    interrupted: int
    unfinished: int


@dataclass(frozen=True, kw_only=True)
class Binding:
    task_id: str | None
    attempt_id: str | None
    revision: str | None
    runtime_version: str | None
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Issue:
    code: str
    count: int
    source: str
    line: int | None
    next: str


@dataclass(frozen=True, kw_only=True)
class Source:
    path: str
    format: str | None
    runtime_version: str | None
    events: int
    noise: int
    oversized: int


@dataclass(frozen=True, kw_only=True)
class UnknownEvents:
    count: int
    names: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Window:
    since: str | None
    until: str | None


@dataclass(frozen=True, kw_only=True)
class RecordedCost:
    usd: float
    tokens: int


@dataclass(frozen=True, kw_only=True)
class Estimate:
    usd: float | None
    unpriced_tokens: int
    unpriced_models: list[str]
    from_recorded: RecordedCost | None = None
    recorded_models: list[str] | None = None
    assumptions: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Session:
    started: str | None
    ended: str | None
    project: str | None
    model: str | None


@dataclass(frozen=True, kw_only=True)
class Group:
    key: dict[str, str | None]
    usage: Usage
    requests: int | None
    turns: Turns
    session: Session | None = None
    list_price_estimate: Estimate | None = None
    recorded_cost: RecordedCost | None = None


@dataclass(frozen=True, kw_only=True)
class OtherGroups:
    count: int
    usage: Usage
    list_price_estimate: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What has been spent so far. A turn that is running is no gap."""

    schema_version: int
    usage: Usage
    requests: int | None
    turns: Turns
    may_include_earlier_usage: bool
    groups: list[Group] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Missing:
    """How much the open gaps are likely to hide."""

    likely_tokens: int
    unsized_gaps: int


@dataclass(frozen=True, kw_only=True)
class BlindSpot:
    """Requests that the captures cannot hold. `requests` is None if some may have been sent."""

    kind: str
    requests: int | None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The total, and what is missing from it."""

    schema_version: int
    ok: bool
    acceptance: Literal["not-evaluated"]
    binding: Binding
    usage: Usage
    requests: int | None
    turns: Turns
    duplicates: int
    may_include_earlier_usage: bool
    issues: list[Issue]
    missing: Missing
    blind_spots: list[BlindSpot]
    sources: list[Source]
    more_sources: int
    skipped: list[str]
    more_skipped: int
    unknown_events: UnknownEvents
    skimmed: bool
    limits: list[str]
    digest: str
    gone_tokens: int | None = None
    window: Window | None = None
    list_price_estimate: Estimate | None = None
    recorded_cost: RecordedCost | None = None
    groups: list[Group] = field(default_factory=list)
    other_groups: OtherGroups | None = None
    json: str = field(repr=False, compare=False)
    """The line that `truetally sum --json` prints."""


@dataclass(frozen=True, kw_only=True)
class Steps:
    tokens: int
    steps: int


def decode(kind: Callable[..., T], text: str) -> T:
    result: T = _converter(kind)(json.loads(text) | {"json": text.rstrip()})
    return result


@cache
def _converter(kind: Any) -> Callable[[Any], Any]:
    """What makes a value of `kind` from its JSON. The keys of a `dict` are data, and stay."""
    if isinstance(kind, UnionType):
        convert = _converter(get_args(kind)[0])
        return lambda value: None if value is None else convert(value)
    if get_origin(kind) is list:
        convert = _converter(get_args(kind)[0])
        return lambda values: [convert(value) for value in values]
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind).items()
        fields = [(name, camel_case(name), _converter(hint)) for name, hint in hints]
        return lambda it: kind(**{name: read(it[key]) for name, key, read in fields if key in it})
    return lambda value: value
