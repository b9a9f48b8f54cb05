"""Where the server's GNSS puts a place of the map."""

import re
from xml.etree import ElementTree

import carla
import numpy as np
from pyproj import Proj

from ..pose import Array


class Geography:
    """Converts map positions to latitude, longitude and altitude, as CARLA-Air's server does.

    CARLA-Air reads a UTM reference and its offset, which the `carla` module on PyPI does not.
    """

    def __init__(self, header: ElementTree.Element | None) -> None:
        root = ElementTree.Element("OpenDRIVE")
        root.extend([] if header is None else [header])
        self._map, self._utm = carla.Map("header", ElementTree.tostring(root, "unicode")), None
        keys = dict(re.findall(r"\+(\w+)=?([^\s+]*)", root.findtext("header/geoReference") or ""))
        if keys.get("proj") == "utm":
            self._utm = Proj(proj="utm", zone=int(keys.get("zone", 31)), south="south" in keys, ellps="WGS84")
        offset = root.find("header/offset")
        self._offset = {} if offset is None or self._utm is None else offset.attrib

    def fix(self, location: Array) -> tuple[float, float, float]:
        """Latitude, longitude and altitude."""
        if self._utm is None:
            fix = self._map.transform_to_geolocation(carla.Location(*location))
            return fix.latitude, fix.longitude, fix.altitude
        x, y, z = location
        place = complex(x, y)
        if self._offset:  # only then is y mirrored, and the sum is turned and then rounded to a float32
            east, north, up, heading = (float(self._offset.get(key, 0)) for key in ("x", "y", "z", "hdg"))
            place, z = complex(np.complex64(complex(x + east, north - y) * np.exp(-1j * heading))), z + up
        longitude, latitude = self._utm(place.real, place.imag, inverse=True)
        return latitude, longitude, z
