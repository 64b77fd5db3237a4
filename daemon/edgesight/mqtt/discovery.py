"""Home Assistant's entities, divided among discovery messages of a size that brokers take."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import count

from edgesight.config.schema import Config
from edgesight.mqtt.home_assistant import Entity, common_settings, node_id
from edgesight.mqtt.topics import DeviceTopics
from edgesight.store.state import AnnouncedEntity, PersistentState

# Hosted brokers take 128 KB. New entities stop well short of it, so that the old ones have room to grow.
FULL_BYTES, MAX_BYTES = 64_000, 120_000
REMOVALS_REMEMBERED = 500  # and repeated, for a Home Assistant that was away when they happened
MIGRATE = b'{"migrate_discovery": true}'  # unloads a topic's entities, and keeps their ids and history

Owner = str | None  # a camera, or the device


class Discovery:
    """The messages, called parts. An entity stays in its part, as Home Assistant ties it to that topic."""

    def __init__(
        self, config: Config, state: PersistentState, entities: Mapping[Owner, Iterable[Entity]]
    ) -> None:
        device = DeviceTopics(config)
        self._prefix, self._node, self._state = config.mqtt.discovery_prefix, node_id(device), state
        self._opening = json.dumps(common_settings(config, device)).removesuffix("}")
        self._keys: dict[Owner, list[str]] = {}
        self._parts: defaultdict[int, dict[str, str]] = defaultdict(dict)  # each entity's JSON, by its key
        self._sizes: Counter[int] = Counter()
        self._changed: set[int] = set()
        self._left: set[int] = set()  # parts that an entity had to leave

        wanted = {
            key: each for owner in entities for key, each in self._describe(owner, entities[owner]).items()
        }
        gone = [key for key in state.entities if key not in wanted]
        for key in [key for key in gone if state.entities[key].is_removed][:-REMOVALS_REMEMBERED]:
            del state.entities[key]
            state.touch("entities", key)
        self._place(wanted, [key for key in gone if key in state.entities])

    def update(self, owner: Owner, entities: Iterable[Entity]) -> None:
        """Replace one owner's entities, in a time that doesn't depend on how many others there are."""
        before, wanted = self._keys[owner], self._describe(owner, entities)
        self._place(wanted, [key for key in before if key not in wanted])

    def take_changes(self) -> tuple[dict[str, bytes], list[str]]:
        """The payloads that have changed, by topic, and the topics that must first be sent MIGRATE."""
        payloads = {self._topic(part): self._payload(part) for part in sorted(self._changed)}
        left = [self._topic(part) for part in self._left]
        self._changed, self._left = set(), set()
        return payloads, left

    def _describe(self, owner: Owner, entities: Iterable[Entity]) -> dict[str, dict[str, str]]:
        components = dict(entity.as_component(self._node) for entity in entities)
        self._keys[owner] = list(components)
        return components

    def _place(self, wanted: Mapping[str, dict[str, str]], gone: Iterable[str]) -> None:
        announced = self._state.entities
        for key in gone:  # leaving an entity out removes nothing: that takes one with only its platform
            self._put(key, {"platform": announced[key].platform}, announced[key].part)
        homeless = []
        for key, component in wanted.items():
            if not (key in announced and self._put(key, component, announced[key].part, MAX_BYTES)):
                homeless.append(key)
        parts = count()
        part = next(parts)
        for key in homeless:
            if (known := announced.get(key)) and not known.is_removed:
                self._left.add(known.part)
            while self._sizes[part] >= FULL_BYTES:
                part = next(parts)
            self._put(key, wanted[key], part)

    def _put(self, key: str, component: dict[str, str], part: int, limit: int | None = None) -> bool:
        """False if it would take the part past `limit`. It is then in none."""
        text = f"{json.dumps(key)}: {json.dumps(component)}"
        if self._parts[part].get(key) == text:
            return True
        self._changed.add(part)
        self._sizes[part] -= len(self._parts[part].pop(key, ""))
        if limit and self._sizes[part] + len(text) > limit:
            return False
        self._parts[part][key] = text
        self._sizes[part] += len(text)
        self._state.entities[key] = AnnouncedEntity(
            component["platform"], part, is_removed=len(component) == 1
        )
        self._state.touch("entities", key)
        return True

    def _topic(self, part: int) -> str:
        return f"{self._prefix}/device/{self._node}{f'_{part + 1}' if part else ''}/config"

    def _payload(self, part: int) -> bytes:
        return f'{self._opening}, "components": {{{", ".join(self._parts[part].values())}}}}}'.encode()
