from pathlib import Path

import pytest

from edgesight.backends.tpus import DeviceRequest, allocate
from edgesight.boards.coral import SELECTOR, Coral, select

CARD = Coral("pci", 0, Path("apex_0"), Path("/dev/apex_0"))
LEFT, RIGHT = (Coral("usb", number, Path(port), Path(port)) for number, port in enumerate(["2-1", "2-3.1"]))
ALL = [CARD, LEFT, RIGHT]


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ([], ALL),
        (["usb"], [LEFT, RIGHT]),
        (["usb:1", "pci"], [CARD, RIGHT]),
        ([":1"], [LEFT]),
        (["usb:2-3.1"], [RIGHT]),
        (["pci:1"], []),
    ],
)
def test_selectors(selectors, expected):
    assert all(map(SELECTOR.fullmatch, selectors))
    assert select(ALL, selectors) == expected


@pytest.mark.parametrize(
    ("corals", "requests", "owners"),
    [
        (ALL, [DeviceRequest("coco")], ["coco", "coco", "coco"]),
        ([LEFT], [DeviceRequest("birds", spare_only=True), DeviceRequest("coco")], ["coco"]),
        (ALL, [DeviceRequest("birds", spare_only=True), DeviceRequest("coco")], ["coco", "birds", "coco"]),
        (ALL, [DeviceRequest("coco"), DeviceRequest("pose", (CARD,))], ["pose", "coco", "coco"]),
        (ALL, [DeviceRequest("coco", (LEFT,)), DeviceRequest("pose", (LEFT,))], [None, "coco", None]),
        ([LEFT], [DeviceRequest("coco", (CARD,))], [None]),
    ],
    ids=["alone", "detector first", "a spare", "pinned", "pinned twice", "pinned to an absent one"],
)
def test_each_coral_has_at_most_one_model(corals, requests, owners):
    assert list(map(allocate(corals, requests).get, corals)) == owners
