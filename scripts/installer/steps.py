"""A plan is a list of steps, each of which says what it does before doing it."""

import os
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgesight.errors import EdgesightError


@dataclass(frozen=True)
class Step:
    description: str
    action: Callable[[], object]
    if_it_fails: str | None = None  # with such a note, a failure doesn't end the plan


def carry_out(plan: Sequence[Step], *, dry_run: bool) -> None:
    for number, step in enumerate(plan, start=1):
        heading, newline, details = step.description.partition("\n")
        print(f"{number:2}. {heading}{newline}{textwrap.indent(details, '      ')}", flush=True)
        if dry_run:
            continue
        try:
            step.action()
        except (EdgesightError, OSError) as error:
            if step.if_it_fails is None:
                raise
            print(f"    Warning: {error}. {step.if_it_fails}", file=sys.stderr)


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    if status := subprocess.run(command, env=_environment(env), stdin=subprocess.DEVNULL).returncode:
        raise EdgesightError(f"`{shlex.join(map(str, command))}` failed with status {status}")


def output_of(*command: str | Path) -> str:
    """Standard output, whatever the exit status."""
    return subprocess.run(command, env=_environment(), capture_output=True, text=True).stdout.strip()


def _environment(additions: Mapping[str, str] | None = None) -> dict[str, str]:
    # Our PYTHONPATH would make an installed edgesight import the clone's code.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return {**inherited, **(additions or {})}
