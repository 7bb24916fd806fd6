#!/usr/bin/env python3
"""Checks truetally's dollars against the genai-prices package, and against the agents' own figures.

    .ci/prices.py BINARY RECORDINGS...

It needs the release of genai-prices that src/report/prices/list.tsv was made from.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.data import providers

Json = dict[str, Any]

SAMPLE_SIZE = 3000
AGENT_PROVIDERS = {"anthropic", "aws", "azure", "deepseek", "google", "openai"}
SIZES = [900, 32_000, 32_001, 100_001, 199_999, 200_000, 200_001, 272_000, 272_001, 600_000]
CONTEXTS = {
    "default": {"service_tier": "default"},
    "priority": {"service_tier": "priority"},
    "flex": {"service_tier": "flex"},
    "ultrafast": {"service_tier": "ultrafast"},
    "fast": {"service_tier": "fast", "speed": "fast"},
    "batch": {"processing": "batch"},
}

# The recordings were made against a mock provider, which made up these models. No list has them.
MADE_UP_MODELS = {"demo-large", "demo-small", "demo-unpriced", "other-model"}
# OpenCode was given these rates for one of them.
MOCK_PRICES = {
    "demo-large": {
        "input_cost_per_token": 3e-6,
        "output_cost_per_token": 15e-6,
        "cache_read_input_token_cost": 0.3e-6,
        "cache_creation_input_token_cost": 3.75e-6,
    }
}

# Why an agent's own cost is not ours, by a pattern of the recording's folder.
DIFFERENCES = {
    "claude/2.0.77/*": "Claude Code 2.0 prices hour-long cache writes as five-minute ones.",
    "claude-2.1.358/tui_killed": "The killed process stated no cost, so its share is extrapolated.",
    "opencode*/1.[0-3].*/*": "OpenCode prices reasoning twice where the output includes it.",
    "opencode/*/reasoning_exceeds_output": "OpenCode prices fields that exceed its own total.",
}


def report(binary: Path, scratch: Path, *words: str | Path) -> Json:
    command = [binary, "sum", "--json", "--cost", *words]
    done = subprocess.run(command, capture_output=True, env={"HOME": str(scratch)}, check=False)
    if not done.stdout:
        sys.exit(f"{words}: {done.stderr.decode()}")
    summary: Json = json.loads(done.stdout)
    return summary


def sampled_request(dice: random.Random, name: str) -> tuple[Json, float] | None:
    """A normalized record with the package's price for it, unless the package has none."""
    usual = [provider for provider in providers if provider.id in AGENT_PROVIDERS]
    provider = dice.choice(dice.choice([providers, usual]))
    model = dice.choice(provider.models).id
    seller = dice.choice([provider.id, provider.id, provider.id, None])
    time = datetime(2025, 6, 1, tzinfo=UTC) + timedelta(minutes=30 * dice.randrange(32_000))
    tier = dice.choice(list(CONTEXTS))
    size, output, searches = dice.choice(SIZES), dice.randrange(9000), dice.choice([0, 0, 3])
    read, written = dice.randrange(size // 2), dice.randrange(size // 2)
    for_an_hour, reasoning = dice.randint(0, written), dice.randint(0, output)
    usage = Usage(
        input_tokens=size,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=output,
        output_reasoning_tokens=reasoning,
        web_searches=searches,
    )
    try:
        price = calc_price(
            usage,
            model,
            provider_id=seller,
            genai_request_timestamp=time,
            price_context=CONTEXTS[tier],
        )
    except LookupError:
        return None
    record = {
        "schemaVersion": 1,
        "type": "usage",
        "eventId": name,
        "attemptId": name,
        "counterId": "c",
        "counterEpoch": "0",
        "basis": "delta",
        "model": model,
        "provider": seller,
        "serviceTier": tier,
        "time": time.isoformat(),
        "usage": {
            "inputTokens": size,
            "cachedInputTokens": read,
            "cacheWriteInputTokens": written,
            "cacheWrite1hInputTokens": for_an_hour,
            "outputTokens": output,
            "reasoningOutputTokens": reasoning,
            "webSearches": searches,
        },
    }
    return record, float(price.total_price)


def check_sample(binary: Path, scratch: Path) -> Iterator[str]:
    """A seeded sample of models, dates, sizes and tiers agrees with the package to 0.1%."""
    dice = random.Random(1)
    sample: dict[str, tuple[Json, float]] = {}
    while len(sample) < SAMPLE_SIZE:
        if request := sampled_request(dice, name := str(len(sample))):
            sample[name] = request
    capture = scratch / "sample.jsonl"
    capture.write_text("".join(json.dumps(record) + "\n" for record, _ in sample.values()))
    groups = report(binary, scratch, "--by", "attempt", capture)["groups"]
    ours = {group["key"]["attempt"]: group["listPriceEstimate"]["usd"] for group in groups}
    for name, (record, expected) in sample.items():
        if ours[name] is None or not math.isclose(ours[name], expected, rel_tol=1e-3):
            yield f"${ours[name]}, and the package says ${expected}: {record}"
    print(f"{len(sample)} sampled requests compared with the package")


def check_recordings(binary: Path, scratch: Path, recordings: list[Path]) -> Iterator[str]:
    """Every real model has a list price, and an agent's cost for all its tokens is ours too."""
    prices = scratch / "prices.json"
    prices.write_text(json.dumps(MOCK_PRICES))
    models: set[str] = set()
    equal = explained = 0
    for folder in recordings:
        # An `opencode run` stream does not name its model.
        words = ["--prices", str(prices), "--by", "model"]
        default = ["--model", "demo-large"] if "opencode" in str(folder) else []
        summary = report(binary, scratch, *words, *default, folder)
        for group in summary["groups"]:
            model, estimate = group["key"]["model"], group["listPriceEstimate"]
            if model and model not in MADE_UP_MODELS:
                models.add(model)
                if estimate["unpricedTokens"] or "fromRecorded" in estimate:
                    yield f"{folder}: {model} has no list price"
        own, usd = summary.get("recordedCost"), summary["listPriceEstimate"]["usd"]
        if own is None or own["tokens"] != summary["usage"]["totalTokens"]:
            continue
        if math.isclose(usd, own["usd"], abs_tol=1e-7):
            equal += 1
        elif any(fnmatch(folder.as_posix(), f"*/{pattern}") for pattern in DIFFERENCES):
            explained += 1
        else:
            yield f"{folder}: ${usd}, and the agent says ${own['usd']}"
    print(f"{len(models)} real models in {len(recordings)} recordings")
    print(f"{equal} recorded costs equal ours, and {explained} differ for a known reason")
    if not (models and equal):
        yield "Nothing was compared."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("recordings", type=Path, nargs="+", help="folders with truth.json files")
    args = parser.parse_args()
    folders = sorted(truth.parent for top in args.recordings for truth in top.rglob("truth.json"))
    with tempfile.TemporaryDirectory() as scratch:
        failures = [
            *check_sample(args.binary, Path(scratch)),
            *check_recordings(args.binary, Path(scratch), folders),
        ]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
