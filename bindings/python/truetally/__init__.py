"""Exact token totals from the streams and logs of coding agents, with what is missing.

>>> import truetally
>>> truetally.sum("corpus/codex/0.177.3/resume").usage.total_tokens
76926

Every call releases the GIL, and Ctrl-C stops it. docs/bindings.md is the manual.
"""

import json
from collections.abc import Mapping
from typing import Self, Unpack

from . import _native
from ._options import FollowOptions, Paths, ReportOptions, SumOptions, encode, path_list, respell
from ._results import (
    Binding,
    BlindSpot,
    Estimate,
    Group,
    Issue,
    Missing,
    OtherGroups,
    RecordedCost,
    Session,
    Source,
    Steps,
    Summary,
    Totals,
    Turns,
    UnknownEvents,
    Usage,
    Window,
    decode,
)

__version__ = _native.VERSION
__all__ = [
    "Binding",
    "BlindSpot",
    "Error",
    "Estimate",
    "FollowOptions",
    "Following",
    "Group",
    "Issue",
    "Missing",
    "OtherGroups",
    "Reconciler",
    "RecordedCost",
    "ReportOptions",
    "Session",
    "Source",
    "Steps",
    "SumOptions",
    "Summary",
    "Totals",
    "Turns",
    "UnknownEvents",
    "Usage",
    "Window",
    "follow",
    "steps",
    "sum",
]


class Error(Exception):
    """There is no result. `code` says why, as in `unreadable-input` or `invalid-option`."""

    def __init__(
        self, message: str, code: str, path: str | None = None, line: int | None = None
    ) -> None:
        if code == "invalid-option":
            message = respell(message)
        super().__init__(message, code, path, line)
        self.code, self.path, self.line = code, path, line

    def __str__(self) -> str:
        return str(self.args[0])


def sum(paths: Paths = (), **options: Unpack[SumOptions]) -> Summary:
    """Add up files and folders, as `truetally sum --json` does.

    Usage that is missing raises nothing: look at `ok` and `issues`.
    """
    return decode(Summary, _native.sum(path_list(paths), encode(options, SumOptions)))


def steps(envelope: bytes | str) -> Steps:
    """Count the OpenCode steps in an envelope, as `truetally steps` does."""
    return decode(Steps, _native.steps(_bytes(envelope)))


class Reconciler:
    """Counts captures as they arrive. Threads may share one.

    Each stream needs a `source` name of its own, which the summary cites.
    """

    def __init__(self, **options: Unpack[ReportOptions]) -> None:
        self._native = _native.Reconciler(encode(options, ReportOptions))

    @classmethod
    def restore(cls, saved: bytes, **options: Unpack[ReportOptions]) -> Self:
        """A reconciler that knows what the one that was saved knew."""
        reconciler = cls(**options)
        reconciler.merge(saved)
        return reconciler

    def feed(self, data: bytes | bytearray | memoryview | str, source: str = "stream") -> None:
        """Take in the next chunk of a stream. It may end anywhere."""
        self._native.feed(source, _bytes(data))

    def feed_event(self, event: Mapping[str, object], source: str = "stream") -> None:
        """Take in one event that was parsed already, with the keys that the agent printed."""
        if not isinstance(event, Mapping):
            raise TypeError(f"an event is a mapping, not {type(event).__name__}")
        self.feed(json.dumps(dict(event), separators=(",", ":")) + "\n", source)

    def end(self, source: str = "stream") -> None:
        """Say that a stream is over, so that a last line with no newline counts too."""
        self._native.end(source)

    def read(self, paths: Paths) -> None:
        """Add files and folders, such as the agent's own logs. What was fed counts once."""
        self._native.read(path_list(paths))

    def merge(self, other: "Reconciler | bytes") -> None:
        """Add another reconciler, or a state from `save` or `truetally scan`."""
        self._native.merge(other.save() if isinstance(other, Reconciler) else _bytes(other))

    def totals(self) -> Totals:
        """What has been spent so far. It is cheap enough to ask after every event."""
        return decode(Totals, self._native.totals())

    def summary(self) -> Summary:
        """The summary, as if every stream ended here."""
        return decode(Summary, self._native.summary())

    def save(self) -> bytes:
        """The state, as if every stream ended here. It holds no prompt, command or error text."""
        return self._native.save()


class Following:
    """The totals of growing files, each time that they change. `follow` makes one."""

    def __init__(self, native: _native.Following) -> None:
        self._native = native

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Totals:
        totals = self._native.next()
        if totals is None:
            raise StopIteration
        return decode(Totals, totals)

    def stop(self) -> None:
        """End the iteration. Another thread or a signal handler may call this."""
        self._native.stop()

    def finish(self) -> Summary:
        """Stop, read what is left, and return the summary."""
        return decode(Summary, self._native.finish())


def follow(paths: Paths = (), **options: Unpack[FollowOptions]) -> Following:
    """Follow files and folders from their start, or with `local` the user's agents from now on."""
    return Following(_native.Following(path_list(paths), encode(options, FollowOptions)))


def _bytes(data: bytes | bytearray | memoryview | str) -> bytes:
    if isinstance(data, str):
        # Text that was decoded with `surrogateescape` may hold halves of characters.
        return data.encode(errors="replace")
    return data if isinstance(data, bytes) else memoryview(data).tobytes()
