"""What the phones' apps and older Home Assistants need of the blueprint. check_home_assistant.py runs it."""

import re

import yaml

from tests.support.system import ROOT

BLUEPRINT = yaml.load((ROOT / "blueprints/notify_on_alert.yaml").read_text(), yaml.BaseLoader)
NOTIFICATION = BLUEPRINT["actions"][-1]["data"]["data"]


def test_the_pictures_address_has_no_query_for_an_iphone_to_escape():
    assert "/api/image_proxy/" in NOTIFICATION["image"]
    assert "?" not in NOTIFICATION["image"]


def test_an_idle_android_phone_is_woken():
    assert (NOTIFICATION["ttl"], NOTIFICATION["priority"]) == ("0", "high")


def test_the_trigger_is_bare_here_and_in_the_docs():
    page = (ROOT / "docs/home-assistant.md").read_text()
    doorbell = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    for automation in (BLUEPRINT, doorbell):
        assert [trigger.keys() for trigger in automation["triggers"]] == [{"trigger", "entity_id"}]
    assert doorbell["conditions"][0] == BLUEPRINT["conditions"][0]
