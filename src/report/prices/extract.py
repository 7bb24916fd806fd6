#!/usr/bin/env python3
"""Writes list.tsv, the built-in prices, from a wheel of LiteLLM.

    pip download --no-deps litellm
    src/report/prices/extract.py litellm-*.whl

It only selects and shortens. The same code then reads these entries and those of a user's file.
"""

import argparse
import json
import re
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PRICES = "litellm/model_prices_and_context_window_backup.json"

# SHORT_NAMES in model.rs has the same pairs.
SHORT_NAMES = {
    "input_cost_per_token": "in",
    "output_cost_per_token": "out",
    "cache_read_input_token_cost": "read",
    "cache_creation_input_token_cost": "write",
    "output_cost_per_reasoning_token": "think",
}
# No agent uses the batch interface.
SUFFIX = r"(_above_1hr)?(_above_\d+k_tokens)?(_priority|_flex|_ultrafast|_balanced)?"
RATE = re.compile(f"({'|'.join(SHORT_NAMES)})({SUFFIX})")


def rates(entry: dict[str, Any]) -> dict[str, Any]:
    """The fields of an entry that bear on the price of text."""
    found = ((RATE.fullmatch(name), value) for name, value in sorted(entry.items()))
    kept = {SHORT_NAMES[rate[1]] + rate[2]: value for rate, value in found if rate}
    if "range" in entry:
        kept["range"] = [int(end) for end in entry["range"]]
    if tiers := [rates(tier) for tier in entry.get("tiered_pricing", []) if "range" in tier]:
        kept["tiered_pricing"] = tiers
    if fast := entry.get("provider_specific_entry", {}).get("fast"):
        kept["provider_specific_entry"] = {"fast": fast}
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel_path = parser.parse_args().wheel
    with zipfile.ZipFile(wheel_path) as wheel:
        models = json.loads(wheel.read(PRICES))
        licence = next(name for name in wheel.namelist() if name.endswith("licenses/LICENSE"))
        terms = wheel.read(licence).decode()
    version = wheel_path.name.split("-")[1]
    lines = [f"LiteLLM {version}, {datetime.now(UTC):%Y-%m-%d}"]
    for name, entry in sorted(models.items()):
        target = models.get(entry.get("alias_of"), entry)
        if target.get("mode") in ("chat", "responses", "completion") and (kept := rates(target)):
            text = json.dumps(kept, separators=(",", ":"))
            lines.append(f"{name}\t{target.get('litellm_provider', '')}\t{text}")
    (HERE / "list.tsv").write_text("\n".join(lines) + "\n")
    (HERE / "LICENSE-LiteLLM").write_text(terms[terms.index("MIT License") :])
    print(f"{len(lines) - 1} models")


if __name__ == "__main__":
    main()
