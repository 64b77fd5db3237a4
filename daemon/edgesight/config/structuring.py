"""TOML tables to the schema's dataclasses, with no guessing: "5" is not a number, nor 1 a boolean."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import cattrs
from cattrs.gen import make_dict_structure_fn

from edgesight.config.document import ConfigErrors
from edgesight.config.schema import Anchor, Flip, Location
from edgesight.errors import VERY_CLOSE, BadKey, nearest, suggest
from edgesight.plumbing.redaction import Secret

Hook = Callable[[Any, Any], Any]
Structured = TypeVar("Structured")

KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}
TUPLES = {2: "a point such as [0.5, 1.0]", 4: "a box as [left, top, right, bottom]"}  # by length


class _Mistake(NamedTuple):
    path: tuple[str, ...]
    cause: str
    meant: str | None = None  # for a misspelt key
    is_missing: bool = False

    @property
    def key(self) -> str:
        return ".".join(self.path)


class _BadTable(Exception):
    """A table with wrong keys. Their values have not been looked at."""

    def __init__(self, mistakes: list[_Mistake]) -> None:
        self.mistakes = mistakes


def structure(
    table: dict[str, Any], folder: Path, kind: type[Structured], errors: ConfigErrors
) -> Structured:
    """Build `kind` from a table. Each mistake goes to `errors`, and its key is corrected or left out."""
    converter, table = _converter(folder), _copy_tables(table)
    while True:
        try:
            return converter.structure(table, kind)
        except (cattrs.BaseValidationError, _BadTable) as error:
            if not (mistakes := list(_mistakes(error, ()))):
                raise
            for mistake in mistakes:
                # Under a corrected key, a value that doesn't fit shows only that the guess was wrong.
                if not errors.is_respelt(mistake.key):
                    errors.add(mistake.key, mistake.cause)
            for mistake in mistakes:
                _set_aside(mistake, table, errors)


def _copy_tables(table: dict[str, Any]) -> dict[str, Any]:
    return {key: _copy_tables(value) if isinstance(value, dict) else value for key, value in table.items()}


def _mistakes(error: BaseException, path: tuple[str, ...]) -> Iterator[_Mistake]:
    if isinstance(error, _BadTable):
        yield from (mistake._replace(path=path + mistake.path) for mistake in error.mistakes)
    elif isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        for inner, note in error.group_exceptions()[0]:
            key = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            yield from _mistakes(inner, (*path, str(key)))
    else:
        yield _Mistake(path, str(error))


def _set_aside(mistake: _Mistake, table: dict[str, Any], errors: ConfigErrors) -> None:
    *parents, name = mistake.path[:-1] if mistake.is_missing else mistake.path
    for parent in parents:
        table = table.get(_spelling_in(table, parent), {})
    value = table.pop(_spelling_in(table, name), None)
    if mistake.meant:
        table[mistake.meant] = value
        errors.respell(mistake.key, ".".join([*parents, mistake.meant]))
    else:
        errors.drop(".".join([*parents, name]))


def _spelling_in(table: dict[str, Any], key: str) -> str:
    return key if key in table else next((each for each in table if each.lower() == key), key)


def _converter(folder: Path) -> cattrs.Converter:
    converter = cattrs.Converter()
    for kind in (str, int, float, bool):
        converter.register_structure_hook(kind, _expect)
    converter.register_structure_hook(Secret, lambda value, _: Secret(_expect(value, str)))
    converter.register_structure_hook(Path, lambda value, _: resolve_path(_expect(value, str), folder))
    converter.register_structure_hook_func(_has_origin((Literal,)), _choose)
    converter.register_structure_hook_factory(dataclasses.is_dataclass, _table_hook)
    for origins, factory in (
        ((Annotated,), _range_hook),
        ((tuple,), _list_hook),
        ((dict,), _named_tables_hook),
        ((Union, UnionType), _union_hook),
    ):
        converter.register_structure_hook_factory(_has_origin(origins), factory)
    return converter


def resolve_path(text: str, folder: Path) -> Path:
    """A path from the config: `~` is expanded, and a relative one starts at `folder`."""
    if not text.strip() or "\0" in text:
        raise BadKey("", "expected a path")
    return folder / os.path.expanduser(text.strip())  # noqa: PTH111 (Path's raises on an unknown user)


def _has_origin(origins: tuple[object, ...]) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) in origins


def _expect(value: Any, kind: type) -> Any:
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise BadKey("", f"expected {KINDS[kind]}, found {KINDS.get(type(value), 'a date or time')}")
    if isinstance(value, float) and not math.isfinite(value):
        raise BadKey("", f"expected a number, found {value}")
    return value


def _choose(value: Any, kind: Any) -> Any:
    choices = get_args(kind)
    if kind == Flip and isinstance(value, bool):
        return "horizontal" if value else "none"
    _expect(value, type(choices[0]))
    choice = value.strip().lower() if isinstance(value, str) else value
    if kind == Anchor and choice == "center":
        return "centre"
    if choice not in choices:
        raise BadKey("", f"{value!r} is not one of {', '.join(map(str, choices))}")
    return choice


def _range_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    number, (lowest, highest, hint) = get_args(kind)

    def hook(value: Any, _: Any) -> Any:
        if not lowest <= _expect(value, number) <= highest:
            advice = f"; {hint}" if hint and value > highest else ""
            raise BadKey("", f"{value} is not between {lowest} and {highest}{advice}")
        return number(value)

    return hook


def _list_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    item, *others = get_args(kind)

    def hook(value: Any, _: Any) -> tuple[Any, ...]:
        if item is float and type(value) in (int, float):
            value = [value]  # one `mean` or `std` for every channel
        _expect(value, list)
        if others != [...] and len(value) != 1 + len(others):
            wanted = "[latitude, longitude]" if kind == Location else TUPLES[1 + len(others)]
            raise BadKey("", f"expected {wanted}, found {len(value)} values")
        kinds = [item] * len(value) if others == [...] else [item, *others]
        return tuple(map(converter.structure, value, kinds))

    return hook


def _named_tables_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    entries = cattrs.gen.mapping_structure_factory(kind, converter)
    return lambda value, _: entries(_expect(value, dict), kind)


def _union_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    """Choose the member that fits the value. TOML has no null, so that is never None."""
    members = [member for member in get_args(kind) if member is not NoneType]

    def hook(value: Any, _: Any) -> Any:
        fitting = (member for member in members if type(value) in (member, get_origin(member)))
        return converter.structure(value, next(fitting, members[0]))

    return hook


def _table_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    fields = {field.name: field for field in dataclasses.fields(kind) if "derived" not in field.metadata}
    required = [name for name, f in fields.items() if f.default is f.default_factory is dataclasses.MISSING]
    build = make_dict_structure_fn(kind, converter)

    def hook(value: Any, _: Any) -> Any:
        table: dict[str, Any] = {}
        mistakes = []
        absent = fields.keys() - {key.lower() for key in _expect(value, dict)}
        for key, entry in value.items():
            if key.lower() not in fields:
                meant = nearest(key, absent, VERY_CLOSE)
                absent.discard(meant or "")
                mistakes.append(_Mistake((key,), f"unknown key{suggest(key, fields)}", meant))
            elif key.lower() in table:
                mistakes.append(_Mistake((key,), "given twice"))
            table[key.lower()] = entry
        if mistakes:
            raise _BadTable(mistakes)
        if missing := [name for name in required if name in absent]:
            converter.structure(table, _all_optional(kind))  # its other mistakes, before it is dropped
            raise _BadTable([_Mistake((name,), "this key is required", is_missing=True) for name in missing])
        return build(table, kind)

    return hook


@functools.cache
def _all_optional(kind: Any) -> type:
    fields = [(field.name, field.type, None) for field in dataclasses.fields(kind)]
    return dataclasses.make_dataclass(kind.__name__, fields)
