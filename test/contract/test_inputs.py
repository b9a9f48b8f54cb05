"""Each of upstream's inputs and services has its effect in the simulator."""

import contextlib
import json

import carla
import numpy as np
import pytest

from carla_air_ros.rpc import Connection
from support.ros import make, ns, xyz
from support.system import CAR, DRONE, matrix, moved, true_matrix, turned, yaw
from support.tree import Tree

PLAY, PAUSE, STEP_ONCE = 0, 1, 2


def test_control_steps_plays_and_pauses(system):
    ros, start_ns = system.ros, system.now_ns()
    status = ros.listen("/carla/status")
    ros.send("/carla/control", {"command": STEP_ONCE})
    ros.wait(lambda: system.now_ns() > start_ns)
    assert system.step() - start_ns == pytest.approx(100_000_000, abs=10)
    ros.send("/carla/control", {"command": PLAY})
    system.run(0.3)
    ros.wait(lambda: status and status[-1].synchronous_mode_running)
    ros.send("/carla/control", {"command": PAUSE})
    ros.wait(lambda: not status[-1].synchronous_mode_running)
    assert system.air("simIsPaused") and ros.do("/get_simulation_state").state.state == 2


def test_weather_control(system):
    fields = ("cloudiness", "precipitation", "precipitation_deposits", "wind_intensity", "fog_density")
    fields += ("fog_distance", "wetness", "sun_azimuth_angle", "sun_altitude_angle")
    found, wanted = system.world.get_weather(), {name: 11.0 + 7 * n for n, name in enumerate(fields)}
    system.ros.send("/carla/weather_control", wanted)
    system.ros.wait(lambda: {name: getattr(system.world.get_weather(), name) for name in fields} == wanted)
    system.world.set_weather(found)


def test_set_weather_takes_a_preset_or_every_field_and_describe_reads_it_back(system):
    def after(text):
        system.ros.send("/carla/set_weather", {"data": text})
        return json.loads(system.ros.call("/carla/describe").message)

    found = json.loads(system.ros.call("/carla/describe").message)
    system.ros.wait(lambda: after("DustStorm")["weather"]["dust_storm"] == 100)
    for bad in ("Drizzle", '{"snow": 1}', '{"wetness": NaN}', '{"wetness": "wet"}', "{"):
        after(bad)
        assert system.world.get_weather() == carla.WeatherParameters.DustStorm
    assert after(json.dumps(found["weather"])) == found
    lidar = found["objects"]["ego_vehicle/lidar"]
    assert system.world.get_actor(lidar["actor_id"]).type_id == lidar["type"] == "sensor.lidar.ray_cast"
    assert float(lidar["attributes"]["rotation_frequency"]) == 20


def test_debug_markers_are_drawn_in_carlas_axes(system):
    ends = [make("geometry_msgs/msg/Point", {"x": x, "y": y, "z": 3}) for x, y in ((1, 2), (4, 6), (9, 7))]
    base = {"header.frame_id": "map", "pose.position": (10, 20, 0), "scale": (0.5, 0.25, 2), "color.r": 1}
    kinds = {0: ends[:2], 1: [], 4: ends, 8: ends[:1]}  # arrow, cube, strip, points
    markers = [
        make("visualization_msgs/msg/Marker", {**base, "type": k, "points": p}) for k, p in kinds.items()
    ]
    with contextlib.closing(Connection("127.0.0.1", system.sandbox.carla_port, 10)) as carla_rpc:
        system.ros.send("/carla/debug_marker", {"markers": markers})
        shapes = system.ros.wait(
            lambda: len(found := carla_rpc.call("sandbox_debug_shapes", [False])[0][1]) == 5 and found
        )
    arrow, cube, _, second_line, point = (str(shape) for shape in shapes)
    assert "[11.0, -22.0, 3.0], [14.0, -26.0, 3.0]" in arrow and "[255, 0, 0" in arrow
    assert "[10.0, -20.0, 0.0], [0.25, 0.125, 1.0]" in cube
    assert "[14.0, -26.0, 3.0], [19.0, -27.0, 3.0]" in second_line and "[11.0, -22.0, 3.0]" in point


def test_manual_pedals_act_only_under_override_and_the_others_only_without(system, drive):
    ros = system.ros

    def throttle_after(topic, throttle):
        ros.send(f"{CAR}/{topic}", {"throttle": throttle, "hand_brake": True})
        system.step(3)
        return pytest.approx(system.ego.get_control().throttle)

    drive(throttle=0.1, hand_brake=True)
    assert throttle_after("vehicle_control_cmd_manual", 0.2) == 0.1
    ros.send(f"{CAR}/vehicle_control_manual_override", {"data": True})
    ros.wait(lambda: throttle_after("vehicle_control_cmd_manual", 0.3) == 0.3)
    assert throttle_after("vehicle_control_cmd", 0.4) == 0.3
    ros.send(f"{CAR}/vehicle_control_manual_override", {"data": False})
    ros.wait(lambda: throttle_after("vehicle_control_cmd", 0.5) == 0.5)
    system.step(15)
    assert system.ego.get_control().throttle == 0.5  # pedals do not time out


@pytest.mark.long
def test_the_autopilot_follows_the_lane_until_it_is_switched_off(system, drive):
    start = true_matrix(system.ego)
    system.ros.send(f"{CAR}/enable_autopilot", {"data": True})
    system.step_until(lambda: np.linalg.norm(true_matrix(system.ego)[:3, 3] - start[:3, 3]) > 4, 1000)
    assert moved(np.linalg.inv(start), true_matrix(system.ego)[:3, 3])[:2] == pytest.approx((4, 0), abs=0.5)
    system.ros.send(f"{CAR}/enable_autopilot", {"data": False})
    system.step(2)
    drive(throttle=0.0, brake=1.0)
    system.step(20)
    assert system.ego.get_velocity().length() < 0.01


@pytest.mark.parametrize(
    "topic, prefix", [(f"{CAR}/control/set_transform", ""), ("/initialpose", "pose.pose.")]
)
def test_the_car_is_teleported(system, topic, prefix):
    x, y, z = moved(true_matrix(system.ego), np.array([6.0, 0.4, 0.0]))
    system.ros.send(topic, {f"{prefix}position": (x, y, z), f"{prefix}orientation": turned(33)})
    system.step_until(lambda: abs(true_matrix(system.ego)[:2, 3] - (x, y)).max() < 0.01)
    pose = true_matrix(system.ego)
    assert (np.degrees(yaw(pose)), pose[2, 3] - z) == pytest.approx((33, 2 if prefix else 0), abs=0.1)


def test_a_target_velocity_is_in_the_cars_axes(system, drive):
    drive(throttle=0.01)
    start = true_matrix(system.ego)
    system.ros.send(f"{CAR}/control/set_target_velocity", {"linear": (4, 2, 0)})
    system.step_until(lambda: system.ego.get_velocity().length() > 1)
    ahead, left, _ = moved(np.linalg.inv(start), true_matrix(system.ego)[:3, 3])
    assert ahead == pytest.approx(0.2, abs=0.03) and 0.05 < left < 0.11


def test_a_sensors_control_moves_it_on_its_parent_and_tf_follows(system):
    ros, tree, camera = system.ros, Tree(system.ros), system.actor("rgb_view")

    def mount():
        return np.linalg.inv(true_matrix(system.ego)) @ true_matrix(camera)

    assert mount()[2, 0] == pytest.approx(-np.sin(np.radians(20)), abs=1e-4)  # a pitch of 20 looks down
    wanted = {"position": (-3, 1.5, 4), "orientation": turned(25, 10, 5)}
    ros.send(f"{CAR}/rgb_view/control/set_transform", wanted)
    system.step_until(lambda: mount()[2, 3] > 3.9)
    before = mount()
    assert before == pytest.approx(matrix(make("geometry_msgs/msg/Pose", wanted)), abs=1e-4)
    ros.send(f"{CAR}/rgb_view/control/set_target_velocity", {"linear": (2, 0, 1), "angular.z": 0.4})
    stamp_ns = system.step_until(lambda: mount()[2, 3] != pytest.approx(4, abs=1e-3))
    change = np.linalg.inv(before) @ mount()
    assert (*change[:3, 3], yaw(change)) == pytest.approx((0.1, 0, 0.05, 0.02), abs=1e-3)
    assert tree.in_map("ego_vehicle/rgb_view_link", stamp_ns) == pytest.approx(true_matrix(camera), abs=1e-3)


@pytest.mark.parametrize("frame", ["body", "world"])
def test_vel_cmd_is_ned_and_lapses(system, frame):
    for _ in range(50):
        system.ros.send(
            f"{DRONE}/vel_cmd_{frame}_frame", {"twist.linear": (1.2, 0.5, -0.8), "twist.angular.z": 0.05}
        )
        system.step()
    twist = system.state("SimpleFlight").twist
    axes = true_matrix(system.drone)[:3, :3] if frame == "body" else np.eye(3)
    assert axes.T @ xyz(twist.linear) == pytest.approx((1.2, -0.5, 0.8), abs=0.15)
    assert twist.angular.z == pytest.approx(-0.05, abs=0.01)
    system.step(70)  # AirSim swings back to where the command lapsed
    assert np.linalg.norm(xyz(system.state("SimpleFlight").twist.linear)) < 0.4


def test_land_take_off_and_reset(system):
    ros, road_z = system.ros, true_matrix(system.ego)[2, 3]
    system.place("SimpleFlight", (*system.hover_at[:2], road_z + 0.7))
    system.play()
    assert ros.call(f"{DRONE}/land", {"wait_on_last_task": True}).success
    assert true_matrix(system.drone)[2, 3] - road_z == pytest.approx(0.1, abs=0.06)
    odometry = ros.listen(f"{DRONE}/odometry")
    assert ros.call(f"{DRONE}/takeoff", {"wait_on_last_task": True}).success
    assert true_matrix(system.drone)[2, 3] - road_z == pytest.approx(3.1, abs=0.2)
    assert len(odometry) > 10  # state goes on during the call
    assert ros.call("/airsim_node/reset").success
    system.run(0.2)
    assert true_matrix(system.drone)[:3, 3] == pytest.approx(system.origin_in_map, abs=0.3)


def test_objects_are_listed_spawned_and_destroyed(system):
    ros = system.ros
    blueprints = ros.call("/carla/get_blueprints", {"filter": "vehicle.audi.*"}).blueprints
    assert {"vehicle.audi.tt", "sensor.pseudo.odom"} <= set(
        blueprints
    ) and "vehicle.tesla.model3" not in blueprints
    car = ros.call("/carla/spawn_object", {"type": "vehicle.audi.*", "id": "second", "random_pose": True})
    size = [make("diagnostic_msgs/msg/KeyValue", {"key": "image_size_x", "value": "64"})]
    request = {"type": "sensor.camera.depth", "id": "eye", "attach_to": car.id, "attributes": size}
    eye = ros.call("/carla/spawn_object", {**request, "transform.position": (1, 0.5, 2)})
    images = ros.listen("/carla/second/eye/image")
    (image,) = system.capture(images)
    assert (image.width, image.header.frame_id, ns(image)) == (64, "second/eye", system.now_ns())
    mount = np.linalg.inv(true_matrix(system.actor("second"))) @ true_matrix(system.world.get_actor(eye.id))
    assert mount[:3, 3] == pytest.approx((1, 0.5, 2), abs=1e-3)

    again = ros.call("/carla/spawn_object", request)
    assert again.id == -1 and "duplicate id" in again.error_string
    assert not ros.call("/carla/destroy_object", {"id": system.parked.id}).success
    assert ros.call("/carla/destroy_object", {"id": car.id}).success
    system.step()
    assert not {car.id, eye.id} & {actor.id for actor in system.world.get_actors()}
    ros.wait(lambda: not ros.node.count_publishers("/carla/second/eye/image"))
