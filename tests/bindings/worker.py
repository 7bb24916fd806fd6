"""Answers the calls of conformance.py with the Python binding."""

import dataclasses
import json
import re
import sys

import truetally


def as_json(value):
    """The attributes of a result under the names of `--json`, less the optional ones that are empty."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        is_optional = field.default is None or field.default_factory is not dataclasses.MISSING
        if field.name != "json" and (item or item == 0 or not is_optional):
            fields[re.sub(r"_(.)", lambda found: found[1].upper(), field.name)] = as_json(item)
    return fields


def answer(call):
    try:
        if "envelope" in call:
            return as_json(truetally.steps(call["envelope"]))
        return as_json(truetally.sum(call["paths"], **call["options"]))
    except truetally.Error as error:
        return {"code": error.code, "message": str(error)}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
