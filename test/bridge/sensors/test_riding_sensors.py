"""CARLA's sensors on the drones that have no CARLA actor."""

import numpy as np
import pytest
from transforms3d.euler import euler2mat

from carla_air_ros import client
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from support.ros import ns, xyz
from support.system import System, true_matrix
from support.tree import Tree

SETTINGS = {
    "ClockSpeed": 3,
    "Vehicles": {
        name: {"VehicleType": "SimpleFlight", "X": 6 * n, "Y": 0, "Z": 0}
        for n, name in enumerate(("a", "b", "c"))
    },
}
OPEN_GROUND = {"ned_origin": (400, -300, 1)}
# So steep that no tilt of the drone brings the sky into view.
POINT = {"x": 0.4, "y": 0.15, "z": -0.25, "roll": 7, "pitch": 78, "yaw": -20}


def drone(name, *more):
    eye = {"type": "sensor.camera.depth", "id": "eye", "image_size_x": 32, "image_size_y": 24, "fov": 50}
    eye |= {"role_name": f"{name}_eye", "spawn_point": POINT, "attached_objects": list(more)}
    return {"type": "airsim.drone", "id": name, "sensors": [eye]}


def mount_matrix():
    mount = np.eye(4)
    mount[:3, :3] = euler2mat(*np.radians([POINT[key] for key in ("roll", "pitch", "yaw")]))
    mount[:3, 3] = [POINT[key] for key in "xyz"]
    return mount


def heights_m(image, optical_in_map):
    """The height in `map` of what each pixel of a depth image shows."""
    depth_m = np.frombuffer(image.data, "<f4").reshape(image.height, image.width)
    focal = image.width / 2 / np.tan(np.radians(25))
    v, u = np.mgrid[: image.height, : image.width] + 0.5
    rays = np.stack([(u - image.width / 2) / focal, (v - image.height / 2) / focal, np.ones_like(u)], axis=-1)
    return (rays * depth_m[..., None]) @ optical_in_map[2, :3] + optical_in_map[2, 3]


def fly(system, name, position, velocity):
    system.place(name, position, yaw_deg=35)
    twist = {"linear": velocity, "angular.z": 0.6}
    return lambda: system.ros.send(f"/airsim_node/{name}/cmd_vel", twist)


@pytest.mark.parametrize("apart", [False, pytest.param(True, marks=pytest.mark.long)])
def test_in_lockstep_each_drones_camera_is_at_its_mount_in_every_tick(apart):
    rig = [drone("a"), drone("b"), drone("c", {"type": "actor.pseudo.control", "id": "control"})]
    with System(rig, SETTINGS, OPEN_GROUND, apart, lockstep=True) as system:
        ros, tree = system.ros, Tree(system.ros)
        images = {name: ros.listen(f"/carla/{name}/eye/image") for name in "abc"}
        system.pause()
        commands = [
            fly(system, name, (400 + 30 * n, 300, 9 + 2 * n), (4, n, 1)) for n, name in enumerate("abc")
        ]
        system.capture(*images.values())
        tilts = []
        for _ in range(12):
            for command in commands:
                command()
            stamp_ns = system.step()
            for name, heard in images.items():
                image, body = ros.wait(lambda h=heard, t=stamp_ns: h.at(t)), tree.in_map(name, stamp_ns)
                assert image.header.frame_id == f"{name}/eye"
                assert true_matrix(system.actor(f"{name}_eye")) == pytest.approx(
                    body @ mount_matrix(), abs=2e-3
                )
                assert np.ptp(heights_m(image, tree.of(image))) < 0.01  # the ground is level
                tilts.append(np.degrees(np.arccos(body[2, 2])))
        assert min(tilts[-3:]) > 3
        assert tree.parents["b/eye_link"] == {"b"} and tree.parents["b/eye"] == {"b/eye_link"}
        descriptions = ros.listen("/airsim_node/b/robot_description")
        ros.wait(lambda: any('name="b/eye_link"' in urdf.data for urdf in descriptions))

        def mount_of_c():
            stamp_ns = system.step()
            return np.linalg.inv(tree.in_map("c", stamp_ns)) @ true_matrix(system.actor("c_eye"))

        ros.send("/carla/c/eye/control/set_transform", {"position": (0.1, -0.3, -0.5)})
        ros.wait(lambda: np.allclose(mount_of_c()[:3, 3], (0.1, -0.3, -0.5), atol=2e-3))
        ros.do("/reset_simulation")
        system.step(3)
        assert mount_of_c() == pytest.approx(mount_matrix(), abs=2e-3)

        system.place("c", (440, 320, -3))  # the simulator lifts the visible drone out of the ground
        system.step()
        assert system.state("c").pose.position.z > -0.5
        for _ in range(8):  # meanwhile a collision moves the physics up to the visible drone
            assert mount_of_c() == pytest.approx(mount_matrix(), abs=0.05)
        system.stop()
        system.world.wait_for_tick()
        system.world.wait_for_tick()
        assert not system.world.get_actors().filter("sensor.*")


@pytest.mark.parametrize(
    "parameters",
    [{}, pytest.param({"synchronous_mode": False}, marks=pytest.mark.long)],
    ids=["free", "async"],
)
def test_without_lockstep_tf_gives_the_pose_from_which_a_sample_was_taken(parameters):
    """The rig's only drone is not the default one."""
    with System([drone("b")], {**SETTINGS, "ClockSpeed": 1}, OPEN_GROUND, **parameters) as system:
        tree, truths = Tree(system.ros), {}
        system.ros.wait(lambda: "b/eye_link" in tree.parents and "a" in tree.parents)
        images, eye = system.ros.listen("/carla/b/eye/image"), system.actor("b_eye")
        assert eye.parent is None
        eye.listen(lambda data: truths.update({round(data.timestamp * 1e9): data.transform.location}))
        command = fly(system, "b", (430, 300, 11), (6, 2, 1))

        def is_under_way():
            system.run(0.1, command)
            return np.linalg.norm(xyz(system.state("b").twist.linear)) > 5

        system.ros.wait(is_under_way)  # on a busy machine, the physics lags behind the ticks
        system.run(1.0, command)
        eye.stop()
        stamps = {ns(t) for message in tree.moving for t in message.transforms if t.child_frame_id == "b"}
        shown = [image for image in images if ns(image) in truths.keys() & stamps][-10:]
        assert len(shown) >= 5
        for image in shown:
            at = truths[ns(image)]
            assert tree.of(image)[:3, 3] == pytest.approx((at.x, -at.y, at.z), abs=1e-3)
            assert np.ptp(heights_m(image, tree.of(image))) < 0.01
        nominal = [tree.in_map("b", ns(image)) @ mount_matrix() for image in shown]
        errors_m = [np.linalg.norm((n - tree.of(i))[:3, 3]) for n, i in zip(nominal, shown, strict=True)]
        assert min(errors_m) < 0.3 < np.linalg.norm((nominal[-1] - nominal[0])[:3, 3])


def test_the_client_mounts_sensors_on_a_new_drone_and_on_its_camera():
    lens = {"image_size_x": 16, "image_size_y": 12, "fov": 20}
    config = client.SandboxConfig(airsim_settings={"SimMode": "Multirotor", "ClockSpeed": 5}, rig="empty")
    with client.connect(sandbox=config) as simulation:
        scout = simulation.spawn_drone("scout", Pose((400.0, 300.0, 14.0)), sensors=())
        scout.add_sensor("sensor.camera.rgb", "eye", client.mount(z=-0.5, pitch_down_deg=90), **lens)
        depth = scout.on_sensor("eye").add_sensor("sensor.camera.depth", "depth", **lens)
        assert depth.topic == "carla/scout/eye/depth/image"
        first_m = depth.read()[6, 8]
        scout.teleport(Pose((400.0, 300.0, 21.0)))
        simulation.step()
        assert depth.read()[6, 8] - first_m == pytest.approx(7, abs=0.2)
        assert simulation.drone_names() == ["SimpleFlight", "scout"]
        assert not any(name.startswith("scout") for name in simulation.world.sensor_names())
        with pytest.raises(ConfigError, match="only the default drone has one"):
            scout.add_sensor("sensor.other.collision", "bump")
        with pytest.raises(ConfigError, match="no CARLA sensor 'eyes'"):
            scout.on_sensor("eyes")
        simulation.reset()
        assert not any(path.startswith("scout") for path in simulation.describe()["objects"])


@pytest.mark.long
def test_a_rigs_sensors_wait_for_a_drone_that_is_added_later():
    with System([drone("SimpleFlight"), drone("late")], {}, OPEN_GROUND) as system:
        system.ros.wait(lambda: "sensors on late wait until" in system.log)
        pose = {"initial_pose.pose.position": (410, 280, 12)}
        system.ros.do("/spawn_entity", {"name": "late", "uri": "airsim.drone", **pose})
        tree, images = Tree(system.ros), system.ros.listen("/carla/late/eye/image")
        system.run(0.5)
        assert tree.of(system.ros.wait(lambda: images)[-1])[:3, 3] == pytest.approx((410, 280, 12), abs=1)
