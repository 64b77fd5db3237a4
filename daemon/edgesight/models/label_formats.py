"""Label files that have a syntax: YAML, JSON, and TensorFlow's label map. Each parser is imported on use."""

import functools
import json
import re
from pathlib import PurePath
from typing import Any, NamedTuple

from edgesight import limits
from edgesight.errors import InputError

# Keys that hold the names: Ultralytics' and Roboflow's, Teachable Machine's, Hugging Face's, COCO's.
NAME_KEYS = ("names", "labels", "id2label", "categories", "classes", "class_names")

_COMMENTS = r"(?:\s*#.*+)*+\s*"
_LABEL_MAP = re.compile(_COMMENTS + r"item\s*:?\s*[{<]")
_JSON = re.compile(r'\s*(?:\{\s*"|\[\s*["{])')
_YAML = re.compile(r"\A\s*(?:\{\s*\d+\s*:|\[\s*')|^names *:", re.MULTILINE)
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")


class StructuredLabels(NamedTuple):
    """Names in order, or by the file's own ids."""

    names: list[str] | dict[int, str]
    counts_from_one: bool = False  # by its format's rule, which keeps 0 for the background


class _Fault(Exception):
    """What is wrong with a file, before its name is added."""


def parse_structured(text: str, origin: str) -> StructuredLabels | None:
    """Labels in a structured format, or None for plain lines. The content decides before the name."""
    suffix = PurePath(origin).suffix.lower()
    try:
        if _LABEL_MAP.match(text):
            return StructuredLabels(_label_map(text), counts_from_one=True)
        if _JSON.match(text) or (suffix == ".json" and not _YAML.match(text)):
            return StructuredLabels(_names_in(_json(text)))
        if _YAML.search(text) or suffix in (".yaml", ".yml"):
            return StructuredLabels(_names_in(_yaml(text)))
    except _Fault as fault:
        raise InputError(f"{origin}: {fault}") from None
    except RecursionError:
        raise InputError(f"{origin}: it is nested too deeply") from None
    return None


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise _Fault(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except ValueError:
        raise _Fault("it holds a number that is too long") from None


def _yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):  # it keeps all as text: a class named `no` or `007` stays as it is
        depth = 0

        def compose_node(self, parent: Any, index: Any) -> Any:
            if self.depth > limits.CONFIG_NESTING:
                raise _Fault(f"it is nested too deeply: the limit is {limits.CONFIG_NESTING}")
            self.depth += 1
            node = super().compose_node(parent, index)
            self.depth -= 1
            return node

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            _without_repeats([(key.value, None) for key, _ in node.value])
            return mapping

    _check_size(text, "YAML")
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise _Fault(f"{line}not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise _Fault("not valid YAML: it holds a character that YAML doesn't allow") from None


def _label_map(text: str) -> dict[int, str]:
    from google.protobuf import text_format

    _check_size(text, "a label map")
    try:
        items = text_format.Parse(text, _label_map_classes()["LabelMap"](), allow_unknown_field=True).item
    except text_format.ParseError as error:
        line = f"line {error.GetLine()}: " if error.GetLine() else ""
        raise _Fault(f"{line}not a valid label map: {str(error).rpartition(': ')[2][:80]}") from None
    if not all(item.HasField("id") for item in items):
        raise _Fault("an item has no id")
    # In Google's own maps, `name` is a code such as /m/01g317.
    return _by_id([(item.id, item.display_name or item.name) for item in items])


@functools.cache
def _label_map_classes() -> Any:
    """The fields that are read of the Object Detection API's StringIntLabelMap."""
    from google.protobuf import descriptor_pb2, message_factory

    schema: Any = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    field: Any = descriptor_pb2.FieldDescriptorProto
    item = schema.message_type.add(name="Item")
    kinds = {"name": field.TYPE_STRING, "id": field.TYPE_INT32, "display_name": field.TYPE_STRING}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        item.field.add(name=name, number=number, type=kind, label=field.LABEL_OPTIONAL)
    schema.message_type.add(name="LabelMap").field.add(
        name="item", number=1, type=field.TYPE_MESSAGE, type_name=".Item", label=field.LABEL_REPEATED
    )
    return message_factory.GetMessages([schema])  # both: protobuf 4 crashes if the item's class is freed


def _check_size(text: str, kind: str) -> None:
    if len(text) > limits.SLOW_LABEL_BYTES:
        raise _Fault(f"larger than the limit of {limits.describe_size(limits.SLOW_LABEL_BYTES)} for {kind}")


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise _Fault(f'"{str(key)[:40]}" is there twice')
        found[key] = value
    return found


def _names_in(document: Any) -> list[str] | dict[int, str]:
    if isinstance(document, dict):
        held = (document[key] for key in NAME_KEYS if isinstance(document.get(key), list | dict))
        document = next(held, document)
    if isinstance(document, list):
        if document and all(isinstance(each, dict) and "id" in each for each in document):
            return _by_id([(each["id"], each.get("display_name") or each.get("name")) for each in document])
        return [_name(each) for each in document]
    if isinstance(document, dict) and all(map(_is_id, document)):
        # Keras' ImageNet index gives a code and then the name.
        return _by_id([(key, v[-1] if v and isinstance(v, list) else v) for key, v in document.items()])
    if isinstance(document, dict) and all(map(_is_id, document.values())):
        return _by_id([(class_id, name) for name, class_id in document.items()])
    raise _Fault('holds no labels: expected a list of names, names by class id, or either under "names"')


def _by_id(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    if not all(_is_id(class_id) for class_id, _ in pairs):
        raise _Fault("a class id is not a whole number from 0")
    return _without_repeats([(int(class_id), _name(name)) for class_id, name in pairs])


def _is_id(value: Any) -> bool:
    return isinstance(value, int | str) and bool(_WHOLE_NUMBER.fullmatch(str(value)))


def _name(value: Any) -> str:
    if not isinstance(value, str | int):
        raise _Fault("a label is not a name or a number")
    if len(str(value)) > limits.LABEL_LENGTH:  # YAML's aliases can repeat a long one many times over
        raise _Fault(f"a label is longer than the limit of {limits.LABEL_LENGTH:,} characters")
    return " ".join(str(value).encode(errors="replace").decode().split())
