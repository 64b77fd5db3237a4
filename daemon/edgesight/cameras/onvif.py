"""Finds ONVIF cameras on the network, and asks one for its streams. It needs the `onvif` extra.

Both run in a child process: the libraries are large, and are needed only while a camera is set up.
"""

import asyncio
import importlib.util
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from edgesight.errors import InputError, Unavailable

SEARCH_SECONDS, ANSWER_SECONDS = 3, 20
MAX_CAMERAS, MAX_PROFILES = 64, 16
REFUSED = "the camera refused the user name or the password. Some need a user of their own for ONVIF"
_REFUSALS = ("notauthorized", "not authorized", "unauthorized", "failedauthentication")


def is_installed() -> bool:
    """Whether the libraries are there."""
    return all(importlib.util.find_spec(name) for name in ("onvif", "wsdiscovery"))


def search() -> list[dict[str, str]]:
    """The `name` and `address` of each camera that answers."""
    from wsdiscovery import QName
    from wsdiscovery.discovery import ThreadedWSDiscovery

    discovery, found = ThreadedWSDiscovery(), {}
    discovery.start()
    try:
        camera = QName("http://www.onvif.org/ver10/network/wsdl", "NetworkVideoTransmitter", "dn")
        services = discovery.searchServices(types=[camera], timeout=SEARCH_SECONDS)
    finally:
        discovery.stop()
    for service in services[:MAX_CAMERAS]:
        urls = (each.getValue() for each in service.getScopes())
        scopes = dict(url.rsplit("/", 2)[-2:] for url in urls if "/" in url)
        name = " ".join(dict.fromkeys(unquote(scopes[key]) for key in ("name", "hardware") if key in scopes))
        with suppress(ValueError):
            addresses = (urlsplit(each).netloc for each in service.getXAddrs())
            address = min(addresses, key=lambda each: "[" in each)  # IPv4 first
            found[address] = {"name": name[:64] or "ONVIF camera", "address": address}
    return list(found.values())


def streams(address: str, username: str, password: str) -> list[tuple[str, int]]:
    """The URL and the width of each stream. It logs in once, and stops at a refusal."""
    import aiohttp

    try:
        return asyncio.run(asyncio.wait_for(_ask(address, username, password), ANSWER_SECONDS))
    except (OSError, aiohttp.ClientConnectionError):
        raise Unavailable(
            f"{address} doesn't answer. Check its address, and that ONVIF is switched on"
        ) from None
    except Exception as error:  # what a camera sends can fail anywhere in the parser
        if _is_refusal(error):
            raise InputError(REFUSED) from None
        raise Unavailable(
            f"what {address} answers makes no sense as ONVIF. Try its brand, or its URL"
        ) from None


def _is_refusal(error: Exception) -> bool:
    """Whether a login was refused. Cameras say so by the HTTP status, a fault's code, or its words."""
    codes = [getattr(error, "code", ""), *(getattr(error, "subcodes", None) or ())]
    said = " ".join(map(str, [error, *codes])).lower()
    return getattr(error, "status_code", None) in (401, 403) or any(word in said for word in _REFUSALS)


async def _ask(address: str, username: str, password: str) -> list[tuple[str, int]]:
    from onvif import ONVIFCamera

    place = urlsplit(f"//{address}")
    # The camera's clock may be wrong, and it may name another host, which must not get the login.
    options = {"no_cache": True, "adjust_time": True, "nat_override": True}
    camera: Any = ONVIFCamera(str(place.hostname), place.port or 80, username, password, **options)
    try:
        await camera.get_capabilities()  # `update_xaddrs` would try a refused login a second time
        media, found = await camera.create_media_service(), []
        host = place.netloc.rpartition(":")[0] if place.port else place.netloc
        for profile in (await media.GetProfiles())[:MAX_PROFILES]:
            if video := profile.VideoEncoderConfiguration:
                setup = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}
                answer = await media.GetStreamUri({"StreamSetup": setup, "ProfileToken": profile.token})
                url = urlsplit(answer.Uri)
                if url.scheme in ("rtsp", "rtsps"):
                    url = url._replace(netloc=f"{host}:{url.port}" if url.port else host)
                    found.append((url.geturl(), int(video.Resolution.Width)))
    finally:
        await camera.close()
    if not found:
        raise ValueError
    return found
