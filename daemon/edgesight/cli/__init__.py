"""The `edgesight` command. A subcommand's module is imported only when it is used."""

import importlib
import logging
import os
import re
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from edgesight import __version__
from edgesight.cli.examples import add_examples
from edgesight.errors import EdgesightError, InputError, nearest
from edgesight.plumbing.memory import freezing_imports, import_only_named_modules_of, limit_memory_use
from edgesight.plumbing.redaction import is_address, redact

COMMANDS = {  # the module of each
    "run": "service", "demo": "demo", "infer": "infer", "check": "service", "init": "setup",
    "doctor": "setup", "inspect": "inspect", "bench": "bench", "profile": "profile", "models": "models",
    "optimize": "optimize", "segment": "segment", "replay": "replay", "teach": "teach",
    "backup": "backup", "restore": "backup", "report": "report", "password": "password",
}  # fmt: skip
OTHER_NAMES = {  # what other tools call them
    "predict": "infer", "detect": "infer", "classify": "infer", "track": "replay", "train": "teach",
    "benchmark": "bench", "start": "run", "serve": "run", "help": "--help", "version": "--version",
}  # fmt: skip


class LazyCommands(click.Group):
    """A click group that imports each command when it is used."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a URL wherever none is taken, before an error about a path or a usage can quote it."""
        for number, (previous, word) in enumerate(zip(["", *args], args, strict=False), 1):
            is_source = previous == "--source" or word.startswith("--source=")
            if is_source or not is_address(re.sub(r"^--[\w-]+=", "", word)):
                continue
            if not (re.match(r"\w+://", word) and self._is_input_of_infer(ctx, args[: number - 1])):
                raise InputError(
                    f"argument {number} looks like a URL that is mistyped or out of place. This "
                    "takes a file, not a live camera; a URL goes in a config, or after `infer` or "
                    "`demo --source`"
                )
        return super().parse_args(ctx, args)

    def _is_input_of_infer(self, ctx: click.Context, before: list[str]) -> bool:
        """Whether the word after these is an argument of `infer`, and not an option's value."""
        name = next((word for word in before if not word.startswith("-")), None)
        if name != "infer" or not (command := self.get_command(ctx, name)):
            return False
        options = (each for each in command.params if isinstance(each, click.Option) and not each.is_flag)
        return not any(before[-1] in option.opts for option in options)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Suggest a command for a mistyped one. click suggests only among those that it has imported."""
        is_unknown = args[0] not in COMMANDS and not ctx.resilient_parsing
        if is_unknown and (near := nearest(args[0], [*COMMANDS, *OTHER_NAMES])):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {OTHER_NAMES.get(near, near)!r}?")
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name == "run":  # a reload may come during the imports, and the config is read after them
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with freezing_imports():
            module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        add_examples(command, cmd_name)
        return command


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="edgesight")
@click.option("-v", "--verbose", is_flag=True, help="Log details too.")
def edgesight(verbose: bool) -> None:
    """Turn a board and a camera into a vision sensor that speaks MQTT."""
    from edgesight.service.logs import start_logging

    start_logging(verbose=verbose)


add_examples(edgesight, "")


def main() -> None:
    """Run the command. An error becomes one message and an exit code."""
    limit_memory_use()
    import_only_named_modules_of("tflite")  # ten of its 190 are used
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    try:
        edgesight(prog_name="edgesight")
    except EdgesightError as error:
        _fail(error)
    except OSError as error:
        _fail(InputError(f"{error.filename}: {error.strerror}") if error.filename else EdgesightError(error))


def _fail(error: EdgesightError) -> NoReturn:
    click.echo(f"edgesight: {redact(str(error))}", err=True)
    exit_at_once(error.exit_code)


def exit_at_once(code: int = 0) -> NoReturn:
    """Skips Python's teardown, which can crash while a camera's thread is still inside FFmpeg."""
    logging.shutdown()
    with suppress(OSError):  # a full disk may be the error that was just reported
        sys.stdout.flush()
    os._exit(code)
