"""Each `--help` has examples that the real parser takes, and a mistyped command gets a suggestion."""

import shlex

import click
import pytest
from click.testing import CliRunner

from edgesight.cli import COMMANDS, edgesight
from edgesight.cli.examples import EXAMPLES


@pytest.fixture(autouse=True)
def leave_the_process_alone(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("edgesight.service.logs.start_logging", lambda **_: None)


def parse(words):
    """The names of the commands that the words lead through. Nothing is run."""
    command, names = edgesight, []
    while isinstance(command, click.Group):
        name, command, words = command.resolve_command(command.make_context("", list(words)), words)
        names.append(name)
    command.make_context("", words)
    return names


@pytest.mark.parametrize("name", sorted({*COMMANDS, *EXAMPLES}))
def test_its_help_has_examples_that_parse(name):
    shown = CliRunner().invoke(edgesight, [*name.split(), "--help"]).output.rpartition("Example")[2]
    examples = [shlex.split(line.partition(">")[0]) for line in shown.splitlines()[1:]]
    assert examples
    for program, *words in examples:
        assert program == "edgesight"
        assert " ".join(parse(words)).startswith(name)


@pytest.mark.parametrize(("typed", "meant"), [("infr", "infer"), ("REPLAY", "replay"), ("predict", "infer")])
def test_a_mistyped_command_gets_a_suggestion(typed, meant):
    done = CliRunner().invoke(edgesight, [typed, "a.jpg"])
    assert done.exit_code == 2 and f"Did you mean '{meant}'?" in done.output
