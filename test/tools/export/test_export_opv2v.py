"""The layout and the units of the OPV2V export. test_export_verifiers.py checks its geometry."""

import numpy as np
import pytest
import yaml

from carla_air_ros.errors import ConfigError
from support import made_up_recording as made
from support.made_up_recording import CAR, DRONE, FIRST_TICK, IDS


def load(path):
    return yaml.safe_load(path.read_text())


def test_a_car_is_the_ego_and_the_values_have_carlas_axes_and_units(episodes, export):
    folder = export(episodes, "opv2v")
    assert [path.name for path in folder.glob("validate/*")] == ["episode_0001"]
    car, drone = sorted(path for path in folder.glob("train/episode_0000/*") if path.is_dir())
    assert (int(car.name), int(drone.name)) == (IDS[CAR], IDS[DRONE])
    assert sorted(path.name for path in drone.glob("000003*")) == [
        "000003.pcd",
        "000003.yaml",
        "000003_camera0.png",
    ]
    assert load(car.parent / "data_protocol.yaml")["agents"][IDS[DRONE]]["name"] == DRONE
    content = load(car / "000000.yaml")
    # In ROS the car is at y = -17, with roll 3, pitch -4 (nose up) and yaw 35 (to the left).
    assert content["true_ego_pos"] == content["predicted_ego_pos"] == pytest.approx([-42, 17, 0.4, 3, -35, 4])
    assert content["ego_speed"] == 18
    # Its lidar misses the van, which is 42, and its own points make no box.
    groups = [list(content[group]) for group in ("vehicles", "walkers", "drones")]
    assert groups == [[40, 41, 43, 44, 45, 46], [47], [48]]
    box = content["vehicles"][41]
    assert np.add(box["location"], box["center"]) == pytest.approx([-26.1, -4.7, 1.6])
    assert [*box["angle"], *box["extent"]] == pytest.approx([4, -47, 5, 0.9, 0.36, 0.6])
    assert box["speed"] == pytest.approx(6.131)
    data = (car / "000000.pcd").read_bytes().partition(b"DATA binary\n")[2]
    assert list(data[12:16]) == [0, 0, 153, 0]  # an intensity of 0.6 as red


def test_all_agents_have_the_same_ticks(tmp_path, export, capsys):
    path = made.write(tmp_path / "a.h5", has=lambda stream, n: n % 2 or f"{DRONE}/lidar" not in stream)
    ticks = [
        load(path)["frame"] - FIRST_TICK for path in sorted(export(path, "opv2v").glob("train/a/*/*.yaml"))
    ]
    assert ticks == [1, 3, 1, 3] and "only the 2 ticks that all sensors share" in capsys.readouterr().err


def test_an_agent_whose_lidar_is_out_of_phase_is_left_out(tmp_path, export, capsys):
    path = made.write(
        tmp_path / "a.h5", has=lambda stream, n: "lidar" not in stream or (CAR in stream) == n % 2
    )
    assert [int(path.parent.name) for path in export(path, "opv2v").glob("train/a/*/*.pcd")] == [IDS[CAR]] * 2
    assert "null/lidar_top is left out, because it shares no tick" in capsys.readouterr().err


def test_without_a_lidar_nothing_is_written(episodes, export, tmp_path, capsys):
    with pytest.raises(ConfigError, match="nothing to export among the sensors that --sensors matches"):
        export(episodes, "opv2v", "--sensors", ".*camera.*", output=tmp_path / "a" / "b")
    assert "an agent of OPV2V needs a lidar" in capsys.readouterr().err and not list(tmp_path.iterdir())
