"""Changes TOML text one statement at a time, so that comments, order and all other lines stay as they are.

tomlkit only writes values. Given a whole file, it regroups tables that lie apart, and deletes the comments
that follow a table along with it.
"""

import re
import tomllib
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from edgesight.errors import InputError

Table = dict[str, Any]
KeyPath = tuple[str, ...]

# Of valid TOML: strings and comments, which may hold anything, then brackets and line ends.
_TOKEN = re.compile(
    r'''(?s)"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}\n]'''
)
_PART = r"""(?:[\w-]+|"(?:\\.|[^"\\])*"|'[^']*')"""
_OPENING = re.compile(rf"([ \t]*\[*[ \t]*)({_PART}(?:[ \t]*\.[ \t]*{_PART})*)([ \t]*=[ \t]*)?")


class Statement(NamedTuple):
    """A header, a key with its value, or a line with neither. Its text is all but the first two fields."""

    table: KeyPath  # that it lies in, or that it opens
    path: KeyPath | None  # that it sets or opens
    opening: str = ""
    key: str = ""
    equals: str = ""  # empty for a header
    value: str = ""
    ending: str = "\n"  # with any comment

    def __str__(self) -> str:
        return "".join(self[2:])


def statements(text: str) -> Iterator[Statement]:
    """Yield the statements of valid TOML, in order."""
    text += "" if text.endswith("\n") else "\n"
    table: KeyPath = ()
    start, depth, comment_at = 0, 0, None
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth or not token[0].startswith(("#", "\n")):
            continue
        comment_at = token.start() if comment_at is None else comment_at
        if token[0] == "\n":
            code = text[start:comment_at].rstrip()
            ending, start, comment_at = text[start + len(code) : token.end()], token.end(), None
            if not (found := _OPENING.match(code)):
                yield Statement(table, None, ending=ending)
                continue
            keys = _parse_key(found[2])
            table, path = (table, table + keys) if found[3] else (keys, keys)
            yield Statement(table, path, found[1], found[2], found[3] or "", code[found.end() :], ending)


def value_at(table: Any, path: KeyPath) -> Any:
    """The value at a path, or None if there is no such key."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def rewritten(text: str, wanted: Table) -> str:
    """The text, changed as little as it takes to hold `wanted`. Raises InputError."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    for old, new in _renames(tomllib.loads(text), wanted, ()):
        text = "".join(str(_renamed(each, old, new)) for each in statements(text))
    present = tomllib.loads(text)
    text = "".join(_updated(each, present, wanted) for each in statements(text))
    lines = list(statements(text)) if text else []
    for path, keys in _missing(tomllib.loads(text), wanted, ()):
        _add(lines, path, keys)
    text = "".join(map(str, lines))
    try:
        if tomllib.loads(text) != wanted:
            raise ValueError
    except ValueError:
        raise InputError("this change doesn't fit the way the config is laid out; make it by hand") from None
    return text.replace("\n", newline)


def dotted(path: KeyPath) -> str:
    """A key as TOML writes it."""
    return ".".join(key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else written(key) for key in path)


def written(value: Any) -> str:
    """A value as TOML writes it, on one line."""
    import tomlkit  # not at the top: a config that is only read doesn't need it

    if isinstance(value, dict):
        return f"{{ {', '.join(f'{dotted((key,))} = {written(each)}' for key, each in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(written, value))}]"
    return str(tomlkit.item(value).as_string())


def _parse_key(key: str) -> KeyPath:
    path: KeyPath = ()
    table = tomllib.loads(f"{key} = 0")
    while table:
        ((name, table),) = table.items()
        path += (name,)
    return path


def _lies_in(path: KeyPath | None, table: KeyPath) -> bool:
    return path is not None and path[: len(table)] == table


def _renames(present: Table, wanted: Table, path: KeyPath) -> Iterator[tuple[KeyPath, KeyPath]]:
    """Yield the old and new path of each table that is replaced by an equal one under another name."""
    added = [key for key in wanted if key not in present]
    for key, value in present.items():
        if isinstance(value, dict) and isinstance(wanted.get(key), dict):
            yield from _renames(value, wanted[key], (*path, key))
        elif isinstance(value, dict) and (same := [each for each in added if wanted[each] == value]):
            added.remove(same[0])
            yield (*path, key), (*path, same[0])


def _renamed(statement: Statement, old: KeyPath, new: KeyPath) -> Statement:
    given = len(statement.table) if statement.equals else 0  # parts of its path that its header gives
    if not (statement.path and _lies_in(statement.path, old)) or given >= len(old):
        return statement
    return statement._replace(key=dotted((new + statement.path[len(old) :])[given:]))


def _updated(statement: Statement, present: Table, wanted: Table) -> str:
    if statement.path is None:
        return str(statement)
    old, new = value_at(present, statement.path), value_at(wanted, statement.path)
    if not statement.equals:
        return str(statement) if isinstance(new, dict) else ""
    if new is None:
        return ""
    if new == old:
        return str(statement)
    has_lines = "\n" in statement.value and isinstance(old, list) and isinstance(new, list)
    return str(statement._replace(value=_with_items(statement.value, old, new) if has_lines else _value(new)))


def _value(value: Any) -> str:
    """Write a value, with a line for each polygon in a list of them."""
    if isinstance(value, list) and written(value).startswith("[[["):
        return "[\n" + "".join(f"  {written(each)},\n" for each in value) + "]"
    return written(value)


def _with_items(text: str, old: list[Any], new: list[Any]) -> str:
    """Rewrite a list of several lines. Items that stay keep their comments."""
    import tomlkit

    array = tomlkit.array(text)
    changes = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False).get_opcodes()
    for kind, start, end, new_start, new_end in reversed(changes):
        if kind == "replace" and end - start == new_end - new_start:
            for offset in range(end - start):
                array[start + offset] = new[new_start + offset]
        elif kind != "equal":
            for item in reversed(new[new_start:new_end]):
                array.insert(end, item)
            for index in reversed(range(start, end)):
                del array[index]
    return array.as_string()


def _missing(present: Table | None, wanted: Table, path: KeyPath) -> Iterator[tuple[KeyPath, Table]]:
    """Each table that lacks plain keys, with those. An empty one that is new counts too."""
    lacking = {k: v for k, v in wanted.items() if k not in (present or {}) and not isinstance(v, dict)}
    if lacking or (present is None and not wanted):
        yield path, lacking
    for key, value in wanted.items():
        if isinstance(value, dict):
            yield from _missing((present or {}).get(key), value, (*path, key))


def _add(lines: list[Statement], path: KeyPath, keys: Table) -> None:
    """Insert keys after the last line that defines their table, or else under a new header."""
    own = [n for n, each in enumerate(lines) if _lies_in(each.path, path) and _lies_in(path, each.table)]
    if own or not path:
        at, table = (own[-1] + 1, lines[own[-1]].table) if own else (0, ())
    else:
        at, table = _place_for_header(lines, path), path
        fresh = [Statement(path, path, "[", dotted(path), value="]")]
        if at and str(lines[at - 1]).strip():
            fresh.insert(0, Statement(path, None))
        lines[at:at] = [*fresh, Statement(path, None)] if lines[at:] else fresh
        at += len(fresh)
    lines[at:at] = [
        Statement(table, (*path, key), "", dotted((*path, key)[len(table) :]), " = ", _value(value))
        for key, value in keys.items()
    ]


def _place_for_header(lines: list[Statement], path: KeyPath) -> int:
    """The line for a new header: after its nearest relative's section, above the next one's comment."""
    relatives = (
        [n for n, each in enumerate(lines) if _lies_in(each.path, path[:length])]
        for length in range(len(path), 0, -1)
    )
    last = next(filter(None, relatives), [len(lines)])[-1]
    at = next((n for n in range(last + 1, len(lines)) if lines[n].path and not lines[n].equals), len(lines))
    while at < len(lines) and lines[at - 1].path is None and str(lines[at - 1]).strip():
        at -= 1
    return at
