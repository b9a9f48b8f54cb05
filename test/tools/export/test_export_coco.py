"""The COCO export, and its run-length masks."""

import json

import cv2
import h5py
import numpy as np
import pytest

from carla_air_ros.tools.export import rle
from support import made_up_recording as made
from support.made_up_recording import CAR, DRONE, FIRST_TICK


def load(folder, split="train"):
    coco = json.loads((folder / f"annotations/instances_{split}.json").read_text())
    names = {row["id"]: row["name"] for row in coco["categories"]}
    for image in coco["images"]:
        own = (row for row in coco["annotations"] if row["image_id"] == image["id"])
        yield image, [row | {"name": names[row["category_id"]]} for row in own]


def corners(bbox):
    return [*bbox[:2], bbox[0] + bbox[2], bbox[1] + bbox[3]]


def test_each_visible_object_has_its_box_mask_and_extra_fields(episodes, export):
    images = list(load(export(episodes, "coco")))
    assert len(images) == 8
    for image, rows in images:
        labels, mask = made.view(image["agent"], image["frame"] - FIRST_TICK)
        assert (image["height"], image["width"], image["labels"]) == (*mask.shape, "visible")
        for value, (label, row) in enumerate(
            zip(labels, [r for r in rows if not r["iscrowd"]], strict=True), 1
        ):
            assert (row["track_id"], row["name"]) == (label["id"], made.NAMES[label["category"]])
            assert (corners(row["bbox"]), row["area"]) == (
                label["visible_box_px"].tolist(),
                label["visible_px"],
            )
            assert corners(row["projected_bbox"]) == pytest.approx(label["projected_box_px"], abs=0.02)
            assert [row["visible_share"], row["truncation"]] == pytest.approx([label["visible_share"], 0.25])
            assert row["is_approximate"] == (row["name"] == "drone")
            assert np.array_equal(rle.decode(row["segmentation"]), mask == value)
        crowds = sorted((tuple(corners(row["bbox"])), row["name"]) for row in rows if row["iscrowd"])
        assert crowds == sorted((box, name) for box in made.IGNORED_BOXES for name in made.NAMES)


def test_stored_files_are_copied_and_raw_pixels_lose_nothing(episodes, export):
    folder = export(episodes, "coco")
    with h5py.File(episodes / "episode_0000.h5") as file:
        stored = file[f"sensors/{CAR}/camera_front/image_jpeg"][:].tobytes()
    assert (
        b"".join(path.read_bytes() for path in sorted(folder.glob("images/train/*fleet_no*.jpg"))) == stored
    )
    (image, _), *others = load(folder, "val")
    assert {image["episode"] for image, _ in others} == {"episode_0001"}
    pixels = cv2.imread(str(folder / "images/val" / image["file_name"]))
    assert np.array_equal(pixels[..., ::-1], made.image_rgb(CAR, 0))


@pytest.mark.parametrize(
    ("flag", "limit", "key"), [("pixels", 30, "area"), ("visible-share", 0.45, "visible_share")]
)
def test_objects_below_a_limit_become_regions_to_ignore(episodes, export, flag, limit, key):
    images = load(export(episodes, "coco", f"--min-{flag}", str(limit)))
    rows = [row for _, rows in images for row in rows if "track_id" in row]
    assert [row["iscrowd"] for row in rows] == [row[key] < limit for row in rows]
    assert {row["iscrowd"] for row in rows} == {0, 1}


@pytest.mark.parametrize(
    ("version", "names"), [(1, "bus car car truck bus"), (2, "other_vehicle car van truck bus")]
)
def test_without_labels_the_projected_boxes_are_exported_and_the_tool_says_so(
    tmp_path, export, capsys, version, names
):
    path = made.write(tmp_path / "a.h5", 1, version, has=lambda stream, _: "labels_2d" not in stream)
    (image, rows), _ = load(export(path, "coco"))
    assert [row["name"] for row in rows] == [*names.split(), "motorcycle", "bicycle", "walker"]
    assert corners(rows[0]["bbox"]) == pytest.approx(made.view(CAR, 0)[0]["projected_box_px"][0], abs=0.02)
    assert (image["labels"], rows[0]["segmentation"]) == ("projected", [])
    said = capsys.readouterr().err
    assert "also if it is hidden" in said and ("drones are missing" in said) == (version == 1)


def test_an_unlabelled_camera_does_not_get_among_labelled_ones(tmp_path, export, capsys):
    path = made.write(tmp_path / "a.h5", 1, has=lambda stream, _: f"labels_2d/{CAR}" not in stream)
    assert [image["agent"] for image, _ in load(export(path, "coco"))] == [DRONE]
    assert "fleet/no/camera_front is left out, because it has no labels" in capsys.readouterr().err


def test_a_number_that_is_not_finite_leaves_the_json_valid(tmp_path, export):
    with h5py.File(path := made.write(tmp_path / "a.h5", 1), "r+") as file:
        file[f"scene/labels_2d/{CAR}/camera_front/objects"][0, "truncation"] = np.float32("nan")
    assert next(load(export(path, "coco")))[1][0]["truncation"] is None


def test_the_sheet_shows_a_mask_and_a_box_where_they_are(tmp_path, export):
    folder = export(made.write(tmp_path / "a.h5", 1, image_format="png"), "coco")
    tile, (labels, mask) = cv2.imread(str(folder / "contact_sheet.png"))[:300, :400], made.view(CAR, 0)
    rows, columns = np.nonzero((tile == (0, 220, 0)).all(axis=2))  # the colour of cars
    bounds = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert bounds == pytest.approx(2.5 * labels["visible_box_px"][1], abs=1)
    assert tile[290, 50].tolist() == [0 // 2 + 117, 90 // 2 + 117, 231 // 2 + 117] and mask[116, 20] == 0xFFFF


@pytest.mark.parametrize("share", [0.0, 0.02, 0.5, 0.98, 1.0])
def test_masks_are_encoded_as_pycocotools_encodes_them(share):
    masks = pytest.importorskip("pycocotools.mask")
    for top, left, bottom, right in [(0, 0, 70, 90), (0, 3, 70, 50), (11, 80, 70, 90), (5, 6, 6, 7)]:
        whole = np.zeros((70, 90), bool)
        patch = whole[top:bottom, left:right] = (
            np.random.default_rng(1).random((bottom - top, right - left)) < share
        )
        ours = rle.encode(patch, left, top, 70, 90)
        assert ours["counts"].encode() == masks.encode(np.asfortranarray(whole, np.uint8))["counts"]
        assert np.array_equal(rle.decode(ours), whole)
