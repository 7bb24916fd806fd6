#!/usr/bin/env python3
"""Writes list.tsv, the built-in prices, from the installed package genai-prices.

    pip install --upgrade genai-prices
    src/report/prices/renew.py

The first line has the package's version and today's date. Every other line has a provider, or one
of the models of the provider above it, as three fields:

    provider|model <tab> hints, separated by | <tab> JSON in the format of genai-prices

A name can match a line only if it contains one of the line's hints, whatever its case and hyphens.
So built_in.rs has the library decode just a few lines for each name.
"""

import dataclasses
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ModelPrice

HERE = Path(__file__).resolve().parent
PROVIDER_FIELDS = ["id", "model_match", "provider_match", "fallback_model_providers"]
MODEL_FIELDS = ["id", "match", "prices", "price_variants"]


def plain(value: Any) -> Any:
    """One of the package's objects, as it is in the package's published JSON."""
    if dataclasses.is_dataclass(value) or isinstance(value, ModelPrice):
        return select(value, list(vars(value)))
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, date | time):
        return value.isoformat().replace("+00:00", "Z")
    return value


def select(value: Any, fields: list[str]) -> dict[str, Any]:
    """The fields that are set. The package spells `or` and `and` with a trailing underscore."""
    members = ((name.rstrip("_"), getattr(value, name)) for name in fields)
    return {name: plain(member) for name, member in members if member is not None}


def most_telling(choices: list[set[str]]) -> set[str]:
    """Of several sets of hints that all hold, the one whose shortest hint is longest."""
    return max(choices, key=lambda choice: min(map(len, choice), default=0))


def regex_hints(sequence: Any) -> set[str]:
    """Texts of which every match of a parsed regular expression contains at least one."""
    choices, run = [{""}], ""
    for operation, argument in sequence:
        run = run + chr(argument) if operation.name == "LITERAL" else ""
        choices.append({run})
        if operation.name == "SUBPATTERN":
            choices.append(regex_hints(argument[-1]))
        elif operation.name == "BRANCH":
            choices.append({hint for branch in argument[1] for hint in regex_hints(branch)})
    return most_telling(choices)


def hints(rule: dict[str, Any] | None) -> set[str]:
    """Texts of which every name that matches the rule contains at least one."""
    if rule is None:
        return set()
    [(operation, argument)] = rule.items()
    if operation == "or":
        return {hint for clause in argument for hint in hints(clause)}
    if operation == "and":
        return most_telling([hints(clause) for clause in argument])
    if operation == "regex":
        return regex_hints(import_module("re._parser").parse(argument))
    return {argument}


def provider_hints(provider: Any) -> set[str]:
    rules = [provider.model_match, provider.provider_match]
    return {provider.id}.union(*(hints(plain(rule)) for rule in rules))


def line(kind: str, all_hints: set[str], fields: dict[str, Any]) -> str:
    folded = {hint.lower().replace("-", "") for hint in all_hints}
    needed = [hint for hint in folded if not any(other in hint for other in folded - {hint})]
    return f"{kind}\t{'|'.join(sorted(needed))}\t{json.dumps(fields, separators=(',', ':'))}"


def main() -> None:
    package = metadata.distribution("genai-prices")
    lines = [f"genai-prices {package.version}, {datetime.now(UTC):%Y-%m-%d}"]
    for provider in providers:
        # Azure sells OpenAI's models at OpenAI's prices, so a name for Azure needs OpenAI's lines.
        resellers = [it for it in providers if provider.id in (it.fallback_model_providers or [])]
        selectors = {hint for seller in [provider, *resellers] for hint in provider_hints(seller)}
        # The library requires a name and a pattern of URLs. Nothing here reads them.
        fields = select(provider, PROVIDER_FIELDS) | {"name": provider.id, "api_pattern": "-"}
        lines.append(line("provider", selectors, fields))
        for model in provider.models:
            lines.append(line("model", hints(plain(model.match)), select(model, MODEL_FIELDS)))
    (HERE / "list.tsv").write_text("\n".join(lines) + "\n")
    (HERE / "LICENSE-genai-prices").write_text(package.read_text("licenses/LICENSE") or "")
    print(f"{lines[0]}: {len(lines) - 1 - len(providers)} models")


if __name__ == "__main__":
    main()
