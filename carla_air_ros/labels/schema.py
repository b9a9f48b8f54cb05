"""The rows of the label tables. Recordings store these types, so a field may be added but never changed."""

import enum
import zlib

import numpy as np

# Far above the ids of CARLA's actors, and below those of the vehicles that are scenery.
FIRST_DRONE_ID = 2**28
FIRST_PARKED_ID = 2**29  # of those vehicles. The pseudo sensors' ids are higher still.
IGNORED = 0xFFFF  # in a mask: a pixel of a vehicle or a person that has no label


class Category(enum.IntEnum):
    """What a labelled object is. Its name in files and messages is the member's name in lower case."""

    OTHER_VEHICLE = 0
    CAR = 1
    VAN = 2
    TRUCK = 3
    BUS = 4
    MOTORCYCLE = 5
    BICYCLE = 6
    WALKER = 7
    DRONE = 8


# An object's box in `map`. Its size is length, width and height, and its orientation is x, y, z, w.
OBJECT_3D = np.dtype(
    [("id", "<u4"), ("category", "u1"), ("centre", "<f8", 3), ("orientation", "<f8", 4)]
    + [("size", "<f4", 3), ("velocity", "<f4", 3), ("is_scenery", "?"), ("is_approximate", "?")]
)
# An object with at least one visible pixel. A box is left, top, right and bottom, along the pixels' edges.
# In the mask, the pixels of row i have the value i + 1.
OBJECT_2D = np.dtype(
    [("id", "<u4"), ("category", "u1"), ("visible_box_px", "<f4", 4), ("projected_box_px", "<f4", 4)]
    + [("visible_px", "<u4"), ("visible_share", "<f4"), ("truncation", "<f4"), ("depth_m", "<f4")]
    + [("is_approximate", "?")]
)
# An object with at least one of a lidar's points in its box.
OBJECT_POINTS = np.dtype([("id", "<u4"), ("points", "<u4")])


def drone_id(name: str) -> int:
    """The id of a drone's labels. It follows from the name, since only the default drone has an actor."""
    return FIRST_DRONE_ID + zlib.crc32(name.encode()) % FIRST_DRONE_ID
