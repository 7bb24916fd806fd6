#!/usr/bin/env python3
"""Checks the rules of docs/architecture.md that the compiler cannot, and prints each breach."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SRC = Path(__file__).resolve().parent.parent / "src"

# A layer imports only from those before it, so there can be no cycle between layers.
PURE = ["model", "json", "runtimes", "reconcile", "capture", "steps", "report"]
FEATURES = ["read", "ledger", "follow", "metrics", "gate", "qualify"]
LAYERS = [*PURE, *FEATURES, "request", "embed", "cli"]

# The files of these folders still import each other in a cycle. Those of any other may not.
FOLDERS_WITH_CYCLES = {"read"}

MAX_CLI_LINES = 3500
NOT_IN_CLI = re.compile(r"\b(?:rusqlite|notify|rayon|walkdir)::")
NOT_IN_LIBRARY = re.compile(r"\b(?:anyhow|clap)::|\be?print(?:ln)?!")
NOT_IN_PURE = re.compile(r"\b(?:fs|env|process|net)::|\b(?:Timestamp|SystemTime|Instant)::now")
# `Runtime::Unknown` stands for no runtime, and `ALL` is no variant.
VARIANT = re.compile(r"\b(?:Format|Runtime)::(?!Unknown\b)(?:[A-Z][a-z]\w*|[{*])")


def code_of(path: Path) -> str:
    """The text without comments, strings and unit tests, with every line in its place."""
    text = re.split(r"(?m)^#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
    # The released `ValueEnum` of two enums is derived where they are defined.
    text = re.sub(r'#\[cfg_attr\(feature = "cli".*', "", text)
    prose = r"""(?s)//[^\n]*|\br(#*)".*?"\1|'(?:\\.|[^\\'])'|"(?:\\.|[^\\"])*\""""
    return re.sub(prose, lambda found: "\n" * found[0].count("\n"), text)


def first_names(tree: str) -> list[str]:
    """The names that a path goes on with: `a` for `a::b`, and `a` and `c` for `{a::{b}, c}`."""
    names, depth, wanted = [], 0, True
    for found in re.finditer(r"\w+|[{},*]", tree):
        token = found[0]
        depth += (token == "{") - (token == "}")
        if token in "{},":
            wanted = depth == 1 and token != "}"
        elif wanted:
            names.append(token)
            wanted = False
        if depth == 0:
            break
    return names


def layers_of_exports() -> dict[str, str]:
    """The layer of each name at the crate's root."""
    layers = {layer: layer for layer in LAYERS}
    root = code_of(SRC / "lib.rs")
    for layer, rest in re.findall(r"(?m)^pub(?:\(crate\))? use (?:crate::)?(\w+)::([^;]*;)", root):
        layers.update(dict.fromkeys(re.findall(r"(\w+)\s*[,;}]", rest), layer))
    return layers


def breaches(path: Path, exports: dict[str, str]) -> Iterator[tuple[int, str]]:
    """Each breach in one file, with its line."""
    modules = [part for part in path.relative_to(SRC).with_suffix("").parts if part != "mod"]
    layer, code = modules[0], code_of(path)
    if layer not in LAYERS:
        yield 1, f"{layer} is not among the layers in .ci/layers.py"
        return

    def line(found: re.Match[str]) -> int:
        return code.count("\n", 0, found.start()) + 1

    for found in re.finditer(rf"\bcrate::|(?<!::)\b(?:super::){{{len(modules)}}}", code):
        for name in first_names(code[found.end() :]) if layer != "cli" else []:
            if name not in exports:
                yield line(found), f"the layer of crate::{name} is not known"
            elif LAYERS.index(exports[name]) > LAYERS.index(layer):
                yield line(found), f"{layer} imports {name} from {exports[name]}, a later layer"

    rules = [
        (layer == "cli", NOT_IN_CLI, "belongs in the library"),
        (layer != "cli", NOT_IN_LIBRARY, "belongs in cli"),
        (layer in PURE, NOT_IN_PURE, f"is I/O, and {layer} does none"),
        (layer != "runtimes", VARIANT, "names one runtime or format; ask its spec"),
    ]
    for applies, pattern, why in rules:
        for found in pattern.finditer(code if applies else ""):
            yield line(found), f"{found[0]} {why}"


def cycle_in(folder: Path) -> list[str]:
    """A cycle of imports between the modules of one folder, or nothing if there is none.

    The folder's own `mod.rs` is left out, since it both declares the modules and serves them.
    """
    paths = [path for path in folder.rglob("*.rs") if path != folder / "mod.rs"]
    paths = sorted(path for path in paths if not is_test(path))
    owners = {path: path.relative_to(folder).with_suffix("").parts[0] for path in paths}
    # A name that `mod.rs` re-exports belongs to the module that it comes from.
    homes = {module: module for module in owners.values()}
    for statement in re.findall(r"\buse self::([^;]*;)", code_of(folder / "mod.rs")):
        for module, names in re.findall(r"(\w+)::(\{[^}]*\}|[\w:]+)", statement):
            for name in re.findall(r"\w+", names):
                homes.setdefault(name, module)

    imports: dict[str, set[str]] = {module: set() for module in owners.values()}
    absolute = "::".join(["crate", *folder.relative_to(SRC).parts])
    for path, module in owners.items():
        depth = len(path.relative_to(folder).parts) - (path.name == "mod.rs")
        code = code_of(path)
        for found in re.finditer(rf"\b{absolute}::|(?<!::)\b(?:super::){{{depth}}}", code):
            used = {homes[name] for name in first_names(code[found.end() :]) if name in homes}
            imports[module] |= used - {module}
    try:
        TopologicalSorter({module: sorted(used) for module, used in imports.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def is_test(path: Path) -> bool:
    """Whether the file's module is declared under `#[cfg(test)]`."""
    folder = path.parent
    parents = [folder / "mod.rs", folder / "lib.rs", folder.with_suffix(".rs")]
    declaration = f"#[cfg(test)]\nmod {path.stem};"
    declared = any(one.is_file() and declaration in one.read_text() for one in parents)
    return declared or folder != SRC and is_test(folder)


def main() -> int:
    exports = layers_of_exports()
    files = sorted(set(SRC.rglob("*.rs")) - {SRC / "lib.rs", SRC / "main.rs"})
    faults = [
        f"{path.relative_to(SRC.parent)}:{line}: {what}"
        for path in files
        if not is_test(path)
        for line, what in breaches(path, exports)
    ]
    for folder in sorted(path.parent for path in SRC.rglob("mod.rs")):
        if folder.relative_to(SRC).as_posix() in FOLDERS_WITH_CYCLES:
            continue
        if cycle := cycle_in(folder):
            faults.append(f"{folder.relative_to(SRC.parent)}: a cycle: {' imports '.join(cycle)}")
    cli_lines = sum(path.read_text().count("\n") for path in (SRC / "cli").rglob("*.rs"))
    if cli_lines >= MAX_CLI_LINES:
        faults.append(f"src/cli has {cli_lines} lines, and must stay under {MAX_CLI_LINES}")
    print("\n".join(faults) or f"The layers hold, and src/cli has {cli_lines} lines.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
