"""The USB bus as libedgetpu sees it, through libusb. In a container the kernel may show more."""

import usb.core

from edgesight.boards.coral import usb_node
from edgesight.errors import Unavailable


def visible_nodes() -> list[str]:
    try:
        devices = usb.core.find(find_all=True)
    except usb.core.NoBackendError:
        raise Unavailable("that is not installed, or can't start") from None
    return [str(usb_node(device.bus, device.address)) for device in devices]
