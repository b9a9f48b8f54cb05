"""The browser view with one open page, beside a sandbox and a bridge with renamed frames."""

import contextlib
import re

import cv2
import numpy as np

from carla_air_ros.tools.view.viewer import serve_view
from support.browser import Browser
from support.domains import new_domain
from support.system import System

CAR_NAME, START = "fleet/taxi", (-20.0, -6.75, 0.0)
CAR = f"/carla/{CAR_NAME}"
CAMERA, LIDAR = f"{CAR}/rgb_front/image", f"{CAR}/lidar"
SENSORS = [
    {"type": "sensor.pseudo.odom", "id": "odometry"},
    {"type": "sensor.camera.rgb", "id": "rgb_front", "image_size_x": 96, "image_size_y": 64},
    {"type": "sensor.lidar.ray_cast", "id": "lidar", "points_per_second": 40000, "rotation_frequency": 20},
]
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": CAR_NAME,
        "color": "255,0,255",
        "spawn_point": dict(zip("xyz", START, strict=True)),
        "sensors": [{**sensor, "spawn_point": {"x": 1, "z": 2.2}} for sensor in SENSORS],
    }
]
# What a pixel of each thing is like, in any light.
LOOKS = {
    "car": lambda r, g, b: (r > 150) & (b > 150) & (g < 90) & (abs(r - b) < 25),
    "road": lambda r, g, b: (r < 90) & (abs(r - g) < 8) & (abs(r - b) < 16),
    "cloud": lambda r, g, b: (b > 190) & (b - r > 90) & (g > 120),
    "path": lambda r, g, b: (abs(r - 68) < 20) & (abs(g - 195) < 15) & (abs(b - 128) < 15),
}


class ViewSession:
    """A view with one open page, and a simulator that can be started again."""

    def __init__(self, undo):
        self.domain_id, self.taken_over, self.system = new_domain(), [], None
        self._simulator = undo.enter_context(contextlib.ExitStack())
        self.view = undo.enter_context(serve_view("", self.domain_id, on_take_over=self.taken_over.append))
        self.page = undo.enter_context(Browser(self.view.url, (1100, 700), scale=0.5, idle=self._idle))
        self.start_simulator()

    def _idle(self):
        self.view.check()
        if self.system is not None:
            self.system.ros.spin_waiting()

    def start_simulator(self):
        self.page.wait_for_text(f"Waiting for a bridge in the namespace / of ROS domain {self.domain_id}.")
        system = System(RIG, lockstep=True, frame_renames=f"[map=town, {CAR_NAME}=base_link]")
        system.domain_id = self.domain_id
        self.system = self._simulator.enter_context(system)
        self.ros = system.ros

    def stop_simulator(self):
        self.system = None
        self._simulator.close()

    def switch_on_keys(self, vehicle):
        """Choose a vehicle, and wait until its own keys are shown."""
        self.page.choose("Vehicle", vehicle)
        self.page.wait_for_text("Autopilot" if vehicle == CAR_NAME else "Take off")
        self.page.press("By hand")
        self.page.wait_for_text("Forward (W)")

    def canvas(self):
        """The left, top, width and height of the 3D scene."""
        box = "document.querySelector('canvas').getBoundingClientRect()"
        return self.page.evaluate(f"(box => [box.x, box.y, box.width, box.height])({box})")

    def pixels_of(self, thing):
        """Where the scene shows a thing, as shares of its width and height. The camera panel is left out."""
        bgr = cv2.imdecode(np.frombuffer(self.page.screenshot(), np.uint8), cv2.IMREAD_COLOR).astype(int)
        scene = bgr[:, : round(bgr.shape[1] * self.canvas()[2] / self.page.size_px[0])]
        rows, columns = np.nonzero(LOOKS[thing](*np.moveaxis(scene[..., ::-1], 2, 0)))
        shares = np.stack([columns / scene.shape[1], rows / scene.shape[0]], axis=1)
        return shares[(shares > 0.45).any(axis=1)]

    def shows_car_in_town(self):
        car = self.pixels_of("car")
        is_followed = len(car) > 100 and np.allclose(np.median(car, axis=0), (0.5, 0.62), atol=0.08)
        return is_followed and len(self.pixels_of("road")) > 3000 and len(self.pixels_of("cloud")) > 20

    def clock_s(self):
        return float(self.page.wait(lambda: re.search(r"([\d.]+) s", self.page.text("#clock")))[1])

    def view_has(self, topic, subscription=True):
        node = self.ros.node
        find = node.get_subscriptions_info_by_topic if subscription else node.get_publishers_info_by_topic
        return [endpoint for endpoint in find(topic) if endpoint.node_name == "view"]
