"""The nuScenes export, read back by the format's schema with scipy's geometry."""

import json

import cv2
import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import made_up_recording as made
from support.made_up_recording import CAR, DRONE, FIRST_TICK, moved


class Tables:
    def __init__(self, root):
        self.root, folder = root, root / "v1.0-trainval"
        self.rows = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
        self.splits = self.rows.pop("splits")
        self.by_token = {name: {row["token"]: row for row in rows} for name, rows in self.rows.items()}

    def linked(self, row, table):
        return self.by_token[table][row[f"{table}_token"]]

    def chain(self, table, token):
        rows = [self.by_token[table][token]]
        assert rows[0]["prev"] == ""
        while rows[-1]["next"]:
            rows.append(self.by_token[table][rows[-1]["next"]])
            assert rows[-1]["prev"] == rows[-2]["token"]
        return rows

    def samples(self, agent):
        scene = next(scene for scene in self.rows["scene"] if scene["agent"] == agent)
        return self.chain("sample", scene["first_sample_token"])

    def data(self, sample, is_key=True):
        own = (
            r
            for r in self.rows["sample_data"]
            if (r["sample_token"], r["is_key_frame"]) == (sample["token"], is_key)
        )
        return {self.linked(self.linked(row, "calibrated_sensor"), "sensor")["channel"]: row for row in own}

    def boxes(self, sample):
        own = (row for row in self.rows["sample_annotation"] if row["sample_token"] == sample["token"])
        return {self.linked(row, "instance")["object_id"]: row for row in own}

    def sensor_pose(self, data):
        return pose(self.linked(data, "ego_pose")) @ pose(self.linked(data, "calibrated_sensor"))

    def cloud(self, data):
        return np.fromfile(self.root / data["filename"], "<f4").reshape(-1, 5)

    def assert_points_in_boxes(self, sample):
        data = self.data(sample)["LIDAR_TOP"]
        points = moved(self.sensor_pose(data), self.cloud(data)[:, :3])
        for box in self.boxes(sample).values():
            width, length, height = box["size"]
            inside = np.abs(moved(np.linalg.inv(pose(box)), points)) <= np.array([length, width, height]) / 2
            assert inside.all(axis=1).sum() == box["num_lidar_pts"]


def pose(row):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = (
        Rotation.from_quat(np.roll(row["rotation"], -1)).as_matrix(),
        row["translation"],
    )
    return result


def test_the_tables_link_to_each_other_and_no_episode_is_in_both_splits(episodes, export):
    tables = Tables(export(episodes, "nuscenes"))
    assert len(tables.rows) == 13
    for name, rows in tables.rows.items():
        assert len(tables.by_token[name]) == len(rows) > 0
        for row in rows:
            for key in row.keys() & {f"{table}_token" for table in tables.rows}:
                assert tables.linked(row, key.removesuffix("_token"))
            assert "filename" not in row or (tables.root / row["filename"]).is_file()
    for day, scene in enumerate(tables.rows["scene"]):  # loaders sort by time, so scenes must not overlap
        samples = tables.chain("sample", scene["first_sample_token"])
        assert (len(samples), samples[-1]["token"]) == (scene["nbr_samples"], scene["last_sample_token"])
        for n, sample in enumerate(samples):
            stamps_us = {row["timestamp"] for row in (sample, *tables.data(sample).values())}
            assert stamps_us == {day * 86_400 * 10**6 + 5_000_000 + 50_000 * n}
    for instance in tables.rows["instance"]:
        boxes = tables.chain("sample_annotation", instance["first_annotation_token"])
        assert (len(boxes), boxes[-1]["token"]) == (
            instance["nbr_annotations"],
            instance["last_annotation_token"],
        )
    assert tables.splits["carla_air_train"] == ["episode_0000__fleet_no", "episode_0000__null"]
    assert tables.splits["carla_air_val"] == ["episode_0001__fleet_no", "episode_0001__null"]
    assert {log for row in tables.rows["map"] for log in row["log_tokens"]} == set(tables.by_token["log"])
    height, width = cv2.imread(str(tables.root / tables.rows["map"][0]["filename"]), 0).shape
    for x, y, _ in (row["translation"] for row in tables.rows["ego_pose"]):
        assert 57 < x < width / 10 - 57 and 57 < y < height / 10 - 57  # what the devkit crops from the mask


@pytest.mark.parametrize("version", [1, 2])
def test_points_lie_in_their_boxes_and_boxes_project_as_recorded(tmp_path, export, version):
    tables = Tables(export(made.write(tmp_path / "a.h5", version=version), "nuscenes"))
    origin = tables.rows["log"][0]["origin_in_map"]
    for agent in (CAR, DRONE):
        for n, sample in enumerate(tables.samples(agent)):
            boxes, data = tables.boxes(sample), tables.data(sample)
            assert set(boxes) == set(range(40, 47 + version)) and set(data) == {"LIDAR_TOP", "CAM_FRONT"}
            assert [box["num_lidar_pts"] for box in boxes.values()] == [
                made.point_count(agent, k) for k in boxes
            ]
            tables.assert_points_in_boxes(sample)
            ego = made.matrix(origin, (0, 0, 0)) @ pose(tables.linked(data["CAM_FRONT"], "ego_pose"))
            assert ego == pytest.approx(made.body(agent, n), abs=1e-5)
            k = np.array(tables.linked(data["CAM_FRONT"], "calibrated_sensor")["camera_intrinsic"])
            for label in (label for label in made.view(agent, n)[0] if label["id"] in boxes):
                box = boxes[label["id"]]
                to_camera = np.linalg.inv(tables.sensor_pose(data["CAM_FRONT"])) @ pose(box)
                seen = moved(to_camera, made.CORNERS * np.take(box["size"], (1, 0, 2))) @ k.T
                pixels = seen[:, :2] / seen[:, 2:]
                assert [*pixels.min(axis=0), *pixels.max(axis=0)] == pytest.approx(
                    label["projected_box_px"], abs=0.01
                )
    assert len(tables.rows["calibrated_sensor"]) == 3 + 4  # three fixed mounts, and one that moves


def test_the_lidar_has_the_axes_and_the_intensity_of_nuscenes(episodes, export):
    tables = Tables(export(episodes, "nuscenes"))
    cloud = tables.cloud(tables.data(tables.samples(CAR)[0])["LIDAR_TOP"])
    with h5py.File(episodes / "episode_0000.h5") as file:
        first = file[f"sensors/{CAR}/lidar_top/points"][0]
    assert cloud[0] == pytest.approx([-first["y"], first["x"], first["z"], 153, 7], abs=1e-4)


def test_a_tilted_lidar_can_be_levelled(episodes, export, capsys):
    export(episodes, "nuscenes")
    assert (
        "null/lidar_top is tilted" in (said := capsys.readouterr().err)
        and "no/lidar_top is tilted" not in said
    )
    tables = Tables(export(episodes, "nuscenes", "--level-lidars", "--overwrite"))
    tables.assert_points_in_boxes(sample := tables.samples(DRONE)[2])
    turn = tables.sensor_pose(tables.data(sample)["LIDAR_TOP"])[:3, :3]
    assert Rotation.from_matrix(turn).as_euler("xyz", degrees=True) == pytest.approx(
        [0, 0, 10 - 90], abs=1e-5
    )
    assert "is tilted" not in capsys.readouterr().err


def test_categories_attributes_and_visibility(episodes, export):
    tables = Tables(export(episodes, "nuscenes", "--drone-category", "vehicle.drone"))
    found = [
        (
            tables.linked(tables.linked(box, "instance"), "category")["name"],
            *(tables.by_token["attribute"][token]["name"] for token in box["attribute_tokens"]),
            tables.linked(box, "visibility")["level"],
        )
        for _, box in sorted(tables.boxes(tables.samples(DRONE)[0]).items())
    ]
    assert found == [
        ("movable_object.pushable_pullable", "v0-40"),
        ("vehicle.car", "vehicle.moving", "v0-40"),
        ("vehicle.car", "vehicle.stopped", "v0-40"),
        ("vehicle.truck", "vehicle.moving", "v40-60"),
        ("vehicle.bus.rigid", "vehicle.parked", "v40-60"),
        ("vehicle.motorcycle", "cycle.with_rider", "v60-80"),
        ("vehicle.bicycle", "cycle.with_rider", "v60-80"),
        ("human.pedestrian.adult", "pedestrian.moving", "v80-100"),
        ("vehicle.drone", "v80-100"),
    ]


def test_an_agent_without_a_lidar_keeps_its_boxes_in_evaluation_and_claims_no_points(
    episodes, export, capsys
):
    tables = Tables(export(episodes, "nuscenes", "--sensors", ".*/camera_front"))
    sample = tables.samples(DRONE)[0]
    assert len(tables.cloud(tables.data(sample)["LIDAR_TOP"])) == 0
    assert [box["num_lidar_pts"] + box["num_radar_pts"] for box in tables.boxes(sample).values()] == [-1] * 9
    assert capsys.readouterr().err.count("null has no lidar") == 1


def test_a_slow_lidar_sets_the_key_frames_and_ticks_without_labels_or_poses_are_left_out(
    tmp_path, export, capsys
):
    def has(stream, n):
        return n % 2 if f"{CAR}/lidar" in stream else (stream, n) != ("scene/labels_3d", 3)

    with h5py.File(path := made.write(tmp_path / "a.h5", ticks=7, has=has), "r+") as file:
        file[f"sensors/{DRONE}/lidar_top/sensor_position"][0] = np.nan
    tables = Tables(export(path, "nuscenes"))
    assert [sample["frame"] - FIRST_TICK for sample in tables.samples(CAR)] == [1, 5]
    assert [sample["frame"] - FIRST_TICK for sample in tables.samples(DRONE)] == [1, 2, 4, 5, 6]
    first = tables.data(tables.samples(CAR)[0], is_key=False)["CAM_FRONT"]
    chain = [row["filename"].partition("/")[0] for row in tables.chain("sample_data", first["token"])]
    assert chain == ["sweeps", "samples", "sweeps", "sweeps", "samples"]
    sheet = cv2.imread(str(tables.root / "contact_sheet.png"))[30:300]
    assert [sheet[:, left : left + 400, 1].mean() > 45 for left in range(0, 1600, 400)] == [True, False] * 2
    assert "2 of the 7 samples of null/lidar_top are left out" in capsys.readouterr().err


def test_a_sample_from_between_the_kept_ticks_gets_no_3d_boxes(tmp_path, export, capsys):
    with h5py.File(path := made.write(tmp_path / "a.h5"), "r+") as file:
        file.attrs["every"] = 2
        file[f"sensors/{CAR}/lidar_top/stamp_ns"][2] -= made.STEP_NS // 2
    assert [sample["frame"] - FIRST_TICK for sample in Tables(export(path, "nuscenes")).samples(CAR)] == [
        0,
        1,
        3,
    ]
    assert "1 of the 4 samples of fleet/no/lidar_top are left out" in capsys.readouterr().err


def test_format_1_without_odometry_takes_the_poses_from_a_fixed_camera(tmp_path, export, capsys):
    path = made.write(tmp_path / "a.h5", version=1, has=lambda stream, _: "odometry" not in stream)
    tables = Tables(export(path, "nuscenes"))
    tables.assert_points_in_boxes(tables.samples(CAR)[3])
    assert {row["visibility_token"] for row in tables.rows["sample_annotation"]} == {""}
    # The drone's camera moves on its mount, so nothing tells where its lidar is.
    assert "null/lidar_top is left out, because the recording lacks its pose" in capsys.readouterr().err


def test_sensors_without_a_vehicle_are_agents_of_their_own(tmp_path, export):
    with h5py.File(path := made.write(tmp_path / "a.h5"), "r+") as file:
        file.attrs["agents"] = "{}"
        file.attrs["rig"] = json.dumps({k: v for k, v in json.loads(file.attrs["rig"]).items() if k != DRONE})
    tables = Tables(export(path, "nuscenes"))
    assert {scene["agent"] for scene in tables.rows["scene"]} == {CAR, "null/camera_front", "null/lidar_top"}
    assert len(tables.boxes(sample := tables.samples("null/lidar_top")[2])) == 9
    tables.assert_points_in_boxes(sample)


@pytest.mark.parametrize("format_name", ["nuscenes", "opv2v"])
def test_the_sheet_draws_a_box_where_the_camera_and_the_lidar_have_it(tmp_path, export, format_name):
    sheet = cv2.imread(str(export(made.write(tmp_path / "a.h5", 1), format_name) / "contact_sheet.png"))

    def car_in_tile(number):
        rows, columns = np.nonzero((sheet[:300, 400 * number :][:, :400] == (0, 220, 0)).all(axis=2))
        return np.array([[columns.min(), rows.min()], [columns.max(), rows.max()]])

    assert car_in_tile(2).ravel() == pytest.approx(2.5 * made.view(DRONE, 0)[0]["projected_box_px"][1], abs=2)
    east, north, _ = (
        made.objects(0)["centre"][1] - (made.body(DRONE, 0) @ made.mount(DRONE, "lidar_top", 0))[:3, 3]
    )
    assert car_in_tile(3).mean(axis=0) == pytest.approx([200 + 4 * east, 150 - 4 * north], abs=1.5)
