"""maturin's build backend, with the native `truetally` command added to the wheel.

maturin builds either a module or a command. A console script would start Python for each call, and
stand between an agent and its signals. The arguments `--profile` and `--target` apply to both:

    pip wheel . --config-settings=build-args=--profile=dev
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin

DATA = Path(maturin.get_config()["data"])


def build_command(arguments: list[str]) -> Path:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    chosen = vars(parser.parse_known_args(arguments)[0])
    # Not `--locked`: in a source distribution, cargo must drop the Node binding from the lock file.
    cargo = ["cargo", "build", "--message-format=json-render-diagnostics"]
    cargo += [f"--{name}={value}" for name, value in chosen.items() if value]
    messages = subprocess.run(cargo, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    (command,) = filter(None, (json.loads(line).get("executable") for line in messages))
    return Path(command)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    command = build_command(maturin.get_maturin_pep517_args(config_settings))
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(command, DATA / "scripts")
        name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
        return name
    finally:
        shutil.rmtree(DATA)


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    DATA.mkdir(parents=True, exist_ok=True)
    try:
        name: str = maturin.build_sdist(sdist_directory, config_settings)
        return name
    finally:
        shutil.rmtree(DATA)
