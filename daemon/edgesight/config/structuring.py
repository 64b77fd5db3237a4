"""TOML tables to the schema's dataclasses, with no guessing: "5" is not a number, nor 1 a boolean."""

import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import cattrs
from cattrs.gen import make_dict_structure_fn

from edgesight.config.schema import Flip
from edgesight.redaction import Secret
from edgesight.spelling import suggest

Hook = Callable[[Any, Any], Any]
Table = TypeVar("Table")

KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}


class BadKey(ValueError):
    """What is wrong with one key, before the file's name is added."""

    def __init__(self, key: str, cause: str) -> None:
        self.key, self.cause = key.removeprefix("."), cause
        super().__init__(f"{self.key}: {cause}" if key else cause)


def structure(table: dict[str, Any], folder: Path, kind: type[Table]) -> Table:
    try:
        return _converter(folder).structure(table, kind)
    except (cattrs.BaseValidationError, BadKey) as error:
        raise _first_fault(error, ()) from None


def _first_fault(error: BaseException, keys: tuple[str, ...]) -> BadKey:
    if isinstance(error, BadKey):
        return BadKey(".".join(filter(None, [*keys, error.key])), error.cause)
    if not isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        return BadKey(".".join(keys), str(error))
    inner, note = error.group_exceptions()[0][0]
    key = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
    return _first_fault(inner, (*keys, str(key)))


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
    if choice not in choices:
        raise BadKey("", f"{value!r} is not one of {', '.join(map(str, choices))}")
    return choice


def _range_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    number, (lowest, highest) = get_args(kind)

    def hook(value: Any, _: Any) -> Any:
        if not lowest <= _expect(value, number) <= highest:
            raise BadKey("", f"{value} is not between {lowest} and {highest}")
        return number(value)

    return hook


def _list_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    item, *others = get_args(kind)

    def hook(value: Any, _: Any) -> tuple[Any, ...]:
        if item is float and type(value) in (int, float):
            value = [value]  # one `mean` or `std` for every channel
        _expect(value, list)
        if others != [...] and len(value) != 2:
            raise BadKey("", f"expected a point such as [0.5, 1.0], found {len(value)} values")
        return tuple(converter.structure(entry, item) for entry in value)

    return hook


def _named_tables_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    entries = cattrs.gen.mapping_structure_factory(kind, converter)
    return lambda value, _: entries(_expect(value, dict), kind)


def _union_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    """TOML has no null, so an optional key that is there has its other type."""
    members = [member for member in get_args(kind) if member is not NoneType]

    def hook(value: Any, _: Any) -> Any:
        return converter.structure(value, type(value) if type(value) in members else members[0])

    return hook


def _table_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    required = [name for name, f in fields.items() if f.default is f.default_factory is dataclasses.MISSING]
    build = make_dict_structure_fn(kind, converter)

    def hook(value: Any, _: Any) -> Any:
        table: dict[str, Any] = {}
        for key, entry in _expect(value, dict).items():
            if key.lower() not in fields:
                raise BadKey(key, f"unknown key{suggest(key, fields)}")
            if key.lower() in table:
                raise BadKey(key, "given twice")
            table[key.lower()] = entry
        for name in required:
            if name not in table:
                raise BadKey(name, "this key is required")
        return build(table, kind)

    return hook
