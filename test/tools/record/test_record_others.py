"""A recording keeps all its labels whatever other clients do, or it fails and says why."""

import json
import re
import signal

import pytest

from carla_air_ros.client import connect
from carla_air_ros.labels.schema import drone_id
from carla_air_ros.tools.record import Dataset
from support.domains import new_domain
from support.system import System

LENS = {"type": "sensor.camera.rgb", "id": "rgb", "image_size_x": 32, "image_size_y": 24}
RIG = [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": [LENS]}]
CAMERA_ONLY = ("--sensors", "carla/.*")


@pytest.fixture(scope="module")
def system():
    with System(RIG, {"ClockSpeed": 100}, lockstep=True) as system:
        system.pause()
        yield system


def step_until(system, condition):
    """The recorder does not step, so the test decides in which tick everything happens."""
    system.ros.wait(lambda: condition() or not system.step(), 120)


def test_all_labels_survive_a_reset_a_spawn_and_a_pause(system, record, tmp_path):
    ros, path = system.ros, tmp_path / "a.h5"
    recorder = record(system.domain_id, "--no-step", "--ticks", 150, *CAMERA_ONLY, "--output", path)
    step_until(system, lambda: "tick " in recorder.log or not recorder.is_running)
    ros.do("/reset_simulation")
    system.step(2)
    van = {"name": "van", "uri": "vehicle.audi.tt", "initial_pose.pose.position": (400, 300, 0.2)}
    ros.do("/spawn_entity", van)
    system.play()
    system.run(0.1)
    system.pause()
    step_until(system, lambda: not recorder.is_running)
    recorder.exits(0)
    with Dataset(path) as dataset:
        assert list(dataset.frames_of("scene/boxes_3d")) == list(dataset.frames)
        taken = set(dataset.frames_of("sensors/ego_vehicle/rgb"))
        assert taken and taken <= set(dataset.frames_of("scene/boxes_2d/ego_vehicle/rgb"))
        assert system.actor("van").id in dataset[149]["scene/boxes_3d"]["boxes"]["id"]


def test_it_fails_when_another_client_removes_the_source_of_its_labels(system, record, tmp_path):
    path = tmp_path / "a.h5"
    with connect(domain_id=system.domain_id) as other:
        other.world.add_sensor("sensor.pseudo.objects", "objects")
        recorder = record(system.domain_id, "--no-step", "--ticks", 10**6, *CAMERA_ONLY, "--output", path)
        step_until(system, lambda: "tick " in recorder.log or not recorder.is_running)
        other.world.remove_sensor("objects")
    step_until(system, lambda: not recorder.is_running)
    assert "the sensor of carla/objects was removed during the recording" in recorder.exits(1)
    with Dataset(path) as dataset:
        unlabelled = set(dataset.frames) - set(dataset.frames_of("scene/boxes_3d"))
        listed = {n for name, a, b in dataset.gaps if name == "scene/boxes_3d" for n in range(a, b + 1)}
    assert listed == unlabelled


def test_a_stepping_recorder_names_a_client_that_lets_the_world_play(system, record, tmp_path):
    recorder = record(system.domain_id, "--ticks", 10**6, *CAMERA_ONLY, "--output", tmp_path / "a.mcap")
    system.ros.wait(lambda: "tick " in recorder.log or not recorder.is_running, 120)
    system.play()
    assert "another ROS client has set the world to play" in recorder.exits(1)
    system.pause()


def test_ids_with_slashes_are_told_apart(system, record, tmp_path):
    with connect(domain_id=system.domain_id) as sim:
        car = sim.car(sensors=())
        inner = car.add_sensor("sensor.other.gnss", "body/gnss")
        outer = car.require_sensor("sensor.pseudo.speedometer", "body")
        assert (inner.prefix, outer.prefix) == ("carla/ego_vehicle/body/gnss", "carla/ego_vehicle/body")
        car.remove_sensor("body")
        assert car.read("body/gnss").header.frame_id == "ego_vehicle/body/gnss"
        sim.release()
        car.add_sensor("sensor.other.gnss", "body/gnss/latitude")
        log = record(system.domain_id, "--ticks", 3, *CAMERA_ONLY, "--output", "a.h5").exits(2)
    assert "body/gnss/latitude would be both a stream and a column" in log and not list(tmp_path.glob("a.*"))


def test_it_stops_at_once_and_says_so_when_the_bridge_was_killed_and_has_restarted(system, record, tmp_path):
    system.play()
    recorder = record(
        system.domain_id, "--no-step", "--ticks", 10**6, *CAMERA_ONLY, "--output", tmp_path / "a.h5"
    )
    system.ros.wait(lambda: "tick " in recorder.log or not recorder.is_running, 120)
    system.stop(signal.SIGKILL)
    system.start()
    assert re.search("the bridge has (restarted|gone)", recorder.exits(1))  # DDS forgets a bridge after 20 s


@pytest.mark.long
def test_labels_use_the_rigs_own_cameras_where_they_share_the_view_and_need_no_localizer(record, tmp_path):
    def camera(kind, name, **more):
        return {**LENS, "type": f"sensor.camera.{kind}", "id": name, "spawn_point": {"x": 3, "z": 1}, **more}

    gimbal = camera("rgb", "gimbal", attached_objects=[{"type": "actor.pseudo.control", "id": "control"}])
    on_car = [camera("rgb", "rgb"), camera("instance_segmentation", "ids"), gimbal]
    on_car += [camera("depth", "narrow", fov=60), camera("depth", "aside", spawn_point={"x": 3, "z": 1.1})]
    on_drone = [camera(kind, kind, spawn_point={"x": 0.6, "z": 0.1}) for kind in ("rgb", "depth")]
    rig = [{**RIG[0], "sensors": on_car}, {"type": "airsim.drone", "id": "B", "sensors": on_drone}]
    drones = {
        name: {"VehicleType": "SimpleFlight", "X": x, "Y": 0, "Z": 0} for name, x in (("A", 0), ("B", -4))
    }
    frames = {"frame_renames": "map=world,ego_vehicle/odom=odom", "external_frames": "odom"}
    with System(rig, {"ClockSpeed": 100, "Vehicles": drones}, lockstep=True, **frames) as system:
        record(system.domain_id, "--ticks", 3, *CAMERA_ONLY, "--output", "a.h5").exits(0)
        record(system.domain_id, "--ticks", 3, *CAMERA_ONLY, "--no-step", "--output", "b.h5").exits(0)
    with Dataset(tmp_path / "a.h5") as dataset, Dataset(tmp_path / "b.h5") as unstepped:
        views, seen = dataset.attributes["label_sources"], dataset[2]["scene/labels_2d/B/rgb"]["objects"]
        assert [name for name in unstepped.streams if "labels" in name] == ["scene/labels_3d"]
    assert {(view["instance"][6:-6], view["depth"][6:-6]) for view in views} == {
        ("ego_vehicle/ids", "ego_vehicle/rgb/label_depth"),
        ("ego_vehicle/gimbal/label_instance", "ego_vehicle/gimbal/label_depth"),
        ("B/rgb/label_instance", "B/depth"),
    }
    assert drone_id("A") in seen["id"] and drone_id("B") not in seen["id"]


def test_a_sandbox_with_px4_is_recorded_without_steps(record, tmp_path):
    vehicles = {"PX4": {"VehicleType": "PX4Multirotor"}}
    (tmp_path / "px4.json").write_text(json.dumps({"SimMode": "Multirotor", "Vehicles": vehicles}))
    (tmp_path / "rig.json").write_text(json.dumps({"objects": RIG}))
    flags = ("--sandbox", "--settings", "px4.json", "--rig", "rig.json", "--no-step", "--ticks", 3)
    record(new_domain(), *flags, *CAMERA_ONLY, "--output", "a.h5").exits(0)
