"""Runs in Home Assistant's own environment: its core with MQTT and automations, and no web server.

Arguments: its config folder and the broker's port. Each line on standard input is a service call as JSON,
or `null`, and is answered with the present states.
"""

import asyncio
import json
import logging
import sys
from unittest.mock import Mock

from homeassistant import auth, bootstrap, config, config_entries, core, loader
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.setup import async_setup_component


async def start(folder, port):
    hass = core.HomeAssistant(folder)
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    await async_process_ha_core_config(hass, {})
    settings = await config.async_hass_config_yaml(hass)
    hass.http = Mock()  # the real one would open a port and look for the host's own address
    hass.config.components.add("http")
    for name in ("homeassistant", "persistent_notification", "automation"):
        assert await async_setup_component(hass, name, settings), name
    await hass.config.async_set_time_zone("UTC")
    await hass.async_start()
    broker = {"broker": "127.0.0.1", "port": port, "protocol": "5"}
    blank = {"options": {}, "discovery_keys": {}, "subentries_data": None, "unique_id": None}
    entry = {"domain": "mqtt", "title": "MQTT", "source": "user", "version": 1, "minor_version": 2}
    await hass.config_entries.async_add(config_entries.ConfigEntry(data=broker, **entry, **blank))
    return hass


async def main(folder, port):
    hass = await start(folder, int(port))
    calls = []
    hass.services.async_register("notify", "phone", core.callback(lambda call: None))
    hass.bus.async_listen("call_service", core.callback(lambda event: calls.append(event.data)))
    while line := await asyncio.to_thread(sys.stdin.readline):
        if call := json.loads(line):
            await hass.services.async_call(*call, blocking=True)
        await hass.async_block_till_done()
        states = {state.entity_id: state.state for state in hass.states.async_all()}
        messages = [call["service_data"]["message"] for call in calls if call["service"] == "create"]
        entries = {entry.entity_id: entry.id for entry in entity_registry.async_get(hass).entities.values()}
        phone = [call["service_data"] for call in calls if call["service"] == "phone"]
        answer = {"states": states, "notifications": messages, "registry": entries, "phone": phone}
        devices, entities = device_registry.async_get(hass), entity_registry.async_get(hass).entities.values()
        answer["devices"] = {
            e.entity_id: devices.async_get(e.device_id).name for e in entities if e.device_id
        }
        print(json.dumps(answer), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
