"""Home Assistant's entities, in one or more discovery messages for the device, and for each camera."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from edgesight.config.schema import Config
from edgesight.mqtt.home_assistant import Entity, common_settings, node_id
from edgesight.mqtt.topics import DeviceTopics
from edgesight.store.state import AnnouncedEntity, PersistentState

# Hosted brokers take 128 KB. New entities stop well short of it, so that the old ones have room to grow.
FULL_BYTES, MAX_BYTES = 64_000, 120_000
REMOVALS_REMEMBERED = 500  # and repeated, for a Home Assistant that was away when they happened
MIGRATE = b'{"migrate_discovery": true}'  # unloads a topic's entities, and keeps their ids and history

Owner = str  # a camera's name, or for the device, nothing
Part = tuple[Owner, int]


class Discovery:
    """The messages, called parts. An entity stays in its part, as Home Assistant ties it to that topic."""

    def __init__(
        self, config: Config, state: PersistentState, entities: Mapping[Owner, Iterable[Entity]]
    ) -> None:
        self._config, self._device, self._state = config, DeviceTopics(config), state
        self._keys: dict[Owner, list[str]] = {}
        self._parts: defaultdict[Part, dict[str, str]] = defaultdict(dict)  # each entity's JSON, by its key
        self._sizes: Counter[Part] = Counter()
        self._changed: set[Part] = set()
        self._left: set[Part] = set()  # parts that an entity had to leave

        wanted = {owner: self._describe(owner, entities[owner]) for owner in entities}
        gone = [key for key in state.entities if not any(key in each for each in wanted.values())]
        removed = [key for key in gone if state.entities[key].is_removed][:-REMOVALS_REMEMBERED]
        # A camera that has left the config has its messages cleared, which removes its device.
        for key in {*removed, *(key for key in gone if state.entities[key].camera not in entities)}:
            del state.entities[key]
            state.touch("entities", key)
        self._remove(key for key in gone if key in state.entities)
        for owner, components in wanted.items():
            self._place(owner, components)

    def update(self, owner: Owner, entities: Iterable[Entity]) -> None:
        """Replace one owner's entities, in a time that doesn't depend on how many others there are."""
        before, wanted = self._keys[owner], self._describe(owner, entities)
        self._remove(key for key in before if key not in wanted)
        self._place(owner, wanted)

    def take_changes(self) -> tuple[dict[str, bytes], list[str]]:
        """The payloads that have changed, by topic, and the topics that must first be sent MIGRATE."""
        payloads = {self._topic(part): self._payload(part) for part in sorted(self._changed | self._left)}
        left = [self._topic(part) for part in self._left]
        self._changed, self._left = set(), set()
        return payloads, left

    def _describe(self, owner: Owner, entities: Iterable[Entity]) -> dict[str, dict[str, Any]]:
        components = dict(entity.as_component(node_id(self._device), owner) for entity in entities)
        self._keys[owner] = list(components)
        for key, component in components.items():
            if key in self._state.entities and self._state.entities[key].is_enabled:
                component.pop("enabled_by_default", None)  # what a user has had stays as it was
        return components

    def _remove(self, keys: Iterable[str]) -> None:
        """Replace entities by ones with only a platform, since leaving them out removes nothing."""
        for key in keys:
            known = self._state.entities[key]
            self._put(key, {"platform": known.platform}, (known.camera, known.part))

    def _place(self, owner: Owner, wanted: Mapping[str, dict[str, Any]]) -> None:
        announced, unplaced = self._state.entities, []
        for key, component in wanted.items():
            known = announced.get(key)
            home = (owner, known.part) if known and known.camera == owner else None
            if not (home and self._put(key, component, home, MAX_BYTES)):
                unplaced.append(key)
        parts = ((owner, number) for number in count())
        part = next(parts)
        for key in unplaced:
            if (known := announced.get(key)) and not known.is_removed:
                self._left.add((known.camera, known.part))
            while self._sizes[part] >= FULL_BYTES:
                part = next(parts)
            self._put(key, wanted[key], part)

    def _put(self, key: str, component: dict[str, Any], part: Part, limit: int | None = None) -> bool:
        """Put an entity in a part. Returns False, leaving it in no part, if that would pass `limit`."""
        text = f"{json.dumps(key)}: {json.dumps(component)}"
        if self._parts[part].get(key) == text:
            return True
        self._changed.add(part)
        self._sizes[part] -= len(self._parts[part].pop(key, ""))
        if limit and self._sizes[part] + len(text) > limit:
            return False
        self._parts[part][key] = text
        self._sizes[part] += len(text)
        platform, is_removed = component["platform"], len(component) == 1
        is_enabled = component.get("enabled_by_default", not is_removed)
        owner, number = part
        self._state.entities[key] = AnnouncedEntity(platform, number, is_removed, owner, is_enabled)
        self._state.touch("entities", key)
        return True

    def _topic(self, part: Part) -> str:
        node, suffix = node_id(self._device, part[0]), f"_{part[1] + 1}" if part[1] else ""
        return f"{self._config.mqtt.discovery_prefix}/device/{node}{suffix}/config"

    def _payload(self, part: Part) -> bytes:
        """A part's message. That of an empty part is empty, which clears its topic."""
        opening = json.dumps(common_settings(self._config, self._device, part[0])).removesuffix("}")
        components = ", ".join(self._parts[part].values())
        return f'{opening}, "components": {{{components}}}}}'.encode() if components else b""
