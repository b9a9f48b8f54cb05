"""A page of the browser view without a browser: it speaks viser's protocol, and draws nothing."""

import msgpack
import viser
import zstandard
from websockets.sync.client import connect

_CAMERA = {
    "type": "ViewerCameraMessage",
    **{"wxyz": (1.0, 0.0, 0.0, 0.0), "position": (0.0, -9.0, 9.0), "look_at": (0.0, 0.0, 0.0)},
    **{"up_direction": (0.0, 0.0, 1.0), "fov": 1.0, "near": 0.5, "far": 1000.0},
    **{"image_width": 1280, "image_height": 800},
}


def open_page(url, **options):
    """A websocket that the view counts as an open page. The options are those of `connect`."""
    address, protocol = url.replace("http", "ws", 1), f"viser-v{viser.__version__}"
    page = connect(address, subprotocols=[protocol], max_size=None, proxy=None, open_timeout=60, **options)
    page.send(msgpack.packb(_CAMERA))
    return page


def messages_of(batch):
    """The messages in what one `recv` gives, without their arrays."""
    size, packed_size = (int.from_bytes(batch[start : start + 8], "little") for start in (0, 8))
    packed = zstandard.ZstdDecompressor().decompress(batch[16 : 16 + packed_size], size)
    return msgpack.unpackb(packed)["messages"]


def choose_in_other_page(url, label, option):
    """Choose from a drop-down list, in a page that is open only for that."""
    with open_page(url, max_queue=None) as page:
        uuid = next(
            message["uuid"]
            for batch in page
            for message in messages_of(batch)
            if message["type"] == "GuiDropdownMessage" and message["props"]["label"] == label
        )
        page.send(msgpack.packb({"type": "GuiUpdateMessage", "uuid": uuid, "updates": {"value": option}}))
