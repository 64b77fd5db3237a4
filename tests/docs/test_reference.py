"""The docs' links resolve, their configs load, and they name all that a user can set or read."""

import re
import tomllib
from dataclasses import is_dataclass
from typing import get_args

import click
import pytest

from edgesight.cli import COMMANDS, edgesight
from edgesight.config import schema
from edgesight.config.loading import load_config
from edgesight.values import results, stats
from edgesight.web import metrics
from tests.support.system import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
MENTION = re.compile(r"\b(?:docs/[\w/-]+\.md(?:#[\w-]+)?|configs/[\w-]+\.toml)")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def unnamed(words, *pages):
    """The words that are in no `code span` of these pages."""
    spans = [span for page in pages for span in re.findall(r"`([^`]+)`", prose(ROOT / f"docs/{page}.md"))]
    return set(words) - set(re.findall(r"[\w-]+", " ".join(spans)))


def fields_of(*kinds):
    return {
        name
        for kind in kinds
        for name, field in kind.__dataclass_fields__.items()
        if "derived" not in field.metadata
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_its_links_resolve(page):
    assert [link for link in LINK.findall(prose(page)) if not resolves(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in LINK.findall(prose(ROOT / "README.md"))}
    assert set(PAGES[1:]) - linked == set()


def test_the_pages_that_the_code_mentions_exist():
    folders = "daemon", "benchmarks", "scripts", "systemd", "configs"
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.is_file()]
    texts = [path.read_text() for path in files if path.suffix in ("", ".py", ".service", ".toml")]
    mentions = set(MENTION.findall("\n".join(texts)))
    assert mentions
    assert {mention for mention in mentions if not resolves(mention, ROOT / "README.md")} == set()


def configs_with_a_camera():
    for page in PAGES:
        for language, text in FENCED.findall(page.read_text()):
            if language == "toml" and re.search(r"(?m)^source = ", text):
                yield pytest.param(text, id=page.stem)


@pytest.mark.parametrize("text", list(configs_with_a_camera()))
def test_a_config_with_a_camera_loads(text, tmp_path):
    for name in re.findall(r'(?m)^password_file = "([\w-]+)"', text):
        (tmp_path / name).write_text("a secret")
    (tmp_path / "edgesight.toml").write_text(text)
    assert load_config(tmp_path / "edgesight.toml").cameras.keys() == tomllib.loads(text)["cameras"].keys()


def test_every_key_is_named():
    tables = [each for each in vars(schema).values() if is_dataclass(each) and each is not schema.LoadedFile]
    assert unnamed(fields_of(*tables), "configuration") == set()


def flags_of(command):
    options = [each for each in command.params if isinstance(each, click.Option)]
    inner = [flag for each in getattr(command, "commands", {}).values() for flag in flags_of(each)]
    return {*inner, *(flag for option in options for flag in (*option.opts, *option.secondary_opts))}


def test_the_commands_and_flags_are_those_that_are_named(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # importing `run` would ignore SIGHUP from then on
    page, context = ROOT / "docs/commands.md", click.Context(edgesight)
    flags = flags_of(edgesight).union(*(flags_of(edgesight.get_command(context, name)) for name in COMMANDS))
    assert set(COMMANDS) - anchors(page) == set()
    assert unnamed(flags, "commands") == set()
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", page.read_text())) - flags == {"--help"}


def test_every_field_of_a_message_is_named():
    findings = results.Result, results.Keypoint, *get_args(results.Finding)
    assert unnamed(fields_of(*findings, *filter(is_dataclass, vars(stats).values())), "mqtt") == {
        "refused_reload"  # an argument, which isn't sent
    }
    words = {*get_args(results.EventType), *get_args(results.EndReason), *fields_of(results.Event)}
    assert unnamed(words, "events") == set()


def test_every_metric_is_named():
    assert unnamed([*metrics.DEVICE, *metrics.CAMERA, *metrics.MODEL], "web") == set()
