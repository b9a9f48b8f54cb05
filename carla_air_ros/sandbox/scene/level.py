"""A loaded map: all that never moves, and rays cast at it."""

from pathlib import Path

import numpy as np
from embreex import mesh_construction, rtcore_scene

from ..options import Refusal, read_file
from ..pose import Array
from . import opendrive, road_process, town
from .geography import Geography
from .mesh import Mesh, Tag, join, quads
from .roads import Roads
from .scenery import Scenery

_TERRAIN_M = 12000.0
_DOWN = np.array([0.0, 0.0, -1.0])


class RayCaster:
    """Casts rays at a fixed mesh, with Embree."""

    def __init__(self, mesh: Mesh) -> None:
        self._scene = rtcore_scene.EmbreeScene()
        triangles = mesh.corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 3)
        mesh_construction.TriangleMesh(self._scene, np.ascontiguousarray(triangles, np.float32))
        self.cast(np.zeros(3), _DOWN[None])  # Embree builds its tree now, while there is one thread

    def cast(self, origins: Array, rays: Array, range_m: float = 1e9) -> tuple[Array, Array]:
        """Range and face for each unit ray; infinity and -1 for a miss."""
        starts, ways = np.empty(rays.shape, np.float32), np.ascontiguousarray(rays, np.float32)
        starts[:] = origins
        hits = self._scene.run(starts, ways, np.full(len(ways), min(range_m, 1e9), np.float32), output=1)
        ranges, faces = hits["tfar"].astype(float), hits["primID"].astype(np.int64) >> 1
        ranges[faces < 0] = np.inf
        return ranges, faces


class Level:
    """A loaded map: its roads, its scenery and its terrain."""

    def __init__(self, name: str, text: str, roads: Roads, keep_free: list[Array], seed: int) -> None:
        self.name, self.opendrive, self.roads = name, text, roads
        self.geography = Geography(roads.header)
        self.scenery = Scenery(roads, keep_free, seed)
        self.terrain_z = min(float(lane.centres[:, 2].min()) for lane in roads.lanes) - 0.01
        square = np.array([[(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]]) * _TERRAIN_M
        terrain = quads(square + (0, 0, self.terrain_z), -_DOWN, (122, 156, 98), Tag.TERRAIN)
        self._ground = join([*roads.meshes, terrain])
        self._ground_rays = RayCaster(self._ground)
        # The lamps come first, so that light n has the faces 3n to 3n + 2.
        solid = join([*self.scenery.lamps, *self.scenery.meshes, self._ground])
        self.mesh, self.rays = join([solid, *self.scenery.windows]), RayCaster(solid)

    def ground_below(self, points: Array) -> tuple[Array, Array]:
        """Height and normal of the road, pavement or terrain under each point."""
        ranges, faces = self._ground_rays.cast(points, np.broadcast_to(_DOWN, points.shape))
        return np.maximum(points[:, 2] - ranges, self.terrain_z), self._ground.normals[faces]


class MapCatalog:
    """The maps that can be loaded by name: our town, and the files beside the one that was given."""

    def __init__(self, path: Path | None) -> None:
        self.first = path.stem if path else town.NAME
        self._files = {file.stem: file for file in [*path.parent.glob("*.xodr"), path]} if path else {}
        self.uploaded: str | None = None
        self._valid_upload: str | None = None

    def names(self) -> list[str]:
        return sorted({town.NAME, *self._files})

    def read(self, name: str) -> tuple[str, Roads]:
        """A map's OpenDRIVE text and its roads."""
        if name in self._files:
            data = read_file(self._files[name])
            utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
            text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace").lstrip()
            with opendrive.inside(f"map {self._files[name]}"):
                return text, road_process.build_roads(text)
        if name == town.NAME:
            return town.opendrive(), Roads(name, town.opendrive())
        if name == "OpenDriveMap" and self.uploaded is not None:
            # An invalid map is forgotten, so that the running one can still be reloaded.
            text, self.uploaded = self.uploaded, self._valid_upload
            with opendrive.inside("the map that the client has sent"):
                roads = road_process.build_roads(text)
            self.uploaded = self._valid_upload = text
            return text, roads
        raise Refusal(f"map '{name}' not found; the sandbox has {', '.join(self.names())}")
