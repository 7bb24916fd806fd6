"""Keyword arguments, which are the flags of the command with underscores."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


class ReadOptions(TypedDict, total=False):
    """What every call takes. `None` is the default."""

    format: str | None
    pointer: str | None
    max_event_bytes: int | None
    basis: Literal["delta", "cumulative"] | None
    on_reset: Literal["gap", "new-epoch"] | None
    strict: bool
    keep_going: bool
    skim: bool
    resource_labels: list[str]
    jobs: int | None
    cache: Path | None
    no_cache: bool
    history: bool
    no_history: bool

    task: str | None
    attempt: str | None
    revision: str | None
    runtime_version: str | None
    labels: Mapping[str, str] | None

    by: Sequence[str] | None
    cost: bool
    prices: Path | None
    model: str | None
    timezone: str | None
    aliases: Sequence[str] | None


class ReportOptions(ReadOptions, total=False):
    """What a `Reconciler` takes."""

    since: str | None
    until: str | None
    only: Sequence[str] | None
    exclude: Sequence[str] | None
    sort: Literal["key", "tokens", "cost", "requests", "recent"] | None
    top: int | None


class SumOptions(ReportOptions, total=False):
    """What `sum` takes."""

    local: bool
    after: Sequence[Path] | None


class FollowOptions(ReadOptions, total=False):
    """What `follow` takes."""

    local: bool
    poll: bool
    idle_exit: float | None


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def respell(message: str) -> str:
    """A message of the library, with the options under the names that they have here."""
    for name in SumOptions.__annotations__ | FollowOptions.__annotations__:
        message = message.replace(f" {camel_case(name)}", f" {name}")
    return message


def encode(options: Mapping[str, object], known: type) -> str:
    for name in options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    return json.dumps({camel_case(name): value for name, value in options.items()}, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"an option cannot be of the type {type(value).__name__}")


def path_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fsdecode(paths)]
    return [os.fsdecode(path) for path in paths]
