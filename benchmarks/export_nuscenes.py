"""Load, render and score a nuScenes export with nuscenes-devkit, which needs an environment of its own.

The detections are the recorded labels, so the AP must be 1. A wrong axis of a sensor would not change the AP.
So the devkit's geometry must also find the stated points in each box, and project it over the visible pixels.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from export_common import (
    CLEARANCE_M,
    MARGIN_M,
    Recordings,
    count_points,
    overhang_px,
    parser,
    report_cover,
    report_points,
)
from nuscenes import NuScenes
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import BoxVisibility, points_in_box, view_points

CLASSES = {"car": "car", "van": "car", "truck": "truck", "bus": "bus", "walker": "pedestrian"}
CLASSES |= {"motorcycle": "motorcycle", "bicycle": "bicycle"}


def recorded_labels(nusc, tick, data_token):
    """The recording's labels for one of a sample's sensors, or None."""
    mount = nusc.get("calibrated_sensor", nusc.get("sample_data", data_token)["calibrated_sensor_token"])
    group = "scene/labels_2d" if mount["camera_intrinsic"] else "scene/labels_lidar"
    return tick.get(mount["stream"].replace("sensors", group, 1), {}).get("objects")


def detections(nusc, sample, scene, tick, names):
    """What the agent's lidar has hit. Without a lidar, what its cameras show."""
    seen = {channel: recorded_labels(nusc, tick, token) for channel, token in sample["data"].items()}
    used = seen.values() if seen["LIDAR_TOP"] is None else [seen["LIDAR_TOP"]]
    ids = {key for labels in used if labels is not None for key in labels["id"]} - {scene["object_id"]}
    for box in tick["scene/labels_3d"]["objects"]:
        if box["id"] in ids and names[box["category"]] in CLASSES:
            yield {
                "sample_token": sample["token"],
                "translation": (
                    box["centre"] - nusc.get("log", scene["log_token"])["origin_in_map"]
                ).tolist(),
                "size": box["size"][[1, 0, 2]].tolist(),
                "rotation": box["orientation"][[3, 0, 1, 2]].tolist(),
                "velocity": box["velocity"][:2].tolist(),
                "detection_name": CLASSES[names[box["category"]]],
                **{"detection_score": 1.0, "attribute_name": ""},
            }


def point_counts(nusc, sample):
    path, boxes, _ = nusc.get_sample_data(sample["data"]["LIDAR_TOP"])
    points = LidarPointCloud.from_file(path).points[:3]
    stated = [nusc.get("sample_annotation", box.token)["num_lidar_pts"] for box in boxes]
    for box in boxes:
        box.translate(box.orientation.rotate(np.array([0, 0, (MARGIN_M + CLEARANCE_M) / 2])))
        box.wlh += (2 * MARGIN_M, 2 * MARGIN_M, MARGIN_M - CLEARANCE_M)
    return [] if -1 in stated else count_points(stated, [points_in_box(box, points) for box in boxes])


def overhangs(nusc, sample, tick):
    for channel, token in sample["data"].items():
        if channel.startswith("CAM") and (labels := recorded_labels(nusc, tick, token)) is not None:
            _, boxes, k = nusc.get_sample_data(token, BoxVisibility.NONE)
            instances = (nusc.get("sample_annotation", box.token)["instance_token"] for box in boxes)
            by_id = {
                nusc.get("instance", i)["object_id"]: box for i, box in zip(instances, boxes, strict=True)
            }
            for label in labels:
                if (corners := by_id[label["id"]].corners())[2].min() > 0.1:
                    yield overhang_px(view_points(corners, k, True)[:2], label["visible_box_px"])


def evaluate(nusc, results):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "results.json")).write_text(json.dumps({"meta": {}, "results": results}))
        config = config_factory("detection_cvpr_2019")
        evaluation = DetectionEval(nusc, config, str(path), "carla_air_all", folder, verbose=False)
        metrics = evaluation.evaluate()[0]
    present = Counter(box.detection_name for box in evaluation.gt_boxes.all)
    for name, count in sorted(present.items()):
        kinds = ("trans_err", "scale_err", "orient_err", "vel_err")
        errors = ", ".join(f"{kind} {metrics.get_label_tp(name, kind):.3f}" for kind in kinds)
        print(f"| {name}, {count} boxes in range | AP {metrics.mean_dist_aps[name]:.3f}, {errors} |")
    worst = max((metrics.get_label_tp(name, kind) for name in present for kind in kinds[:3]), default=1)
    return worst < 1e-3 and all(metrics.mean_dist_aps[name] > 0.9999 for name in present)


def render(nusc, folder):
    """For each agent, the sample with the most boxes in its first scene."""
    folder.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    nusc.list_scenes()
    for scene in {scene["agent"]: scene for scene in reversed(nusc.scene)}.values():
        own = (sample for sample in nusc.sample if sample["scene_token"] == scene["token"])
        sample = max(own, key=lambda sample: len(sample["anns"]))
        nusc.render_sample(sample["token"], out_path=str(folder / f"{scene['name']}.png"), verbose=False)
        for channel in [channel for channel in sample["data"] if channel.startswith("CAM")][:1]:
            path = str(folder / f"{scene['name']}__points.png")
            nusc.render_pointcloud_in_image(
                sample["token"], camera_channel=channel, out_path=path, verbose=False
            )
        plt.close("all")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--renders", type=Path, metavar="FOLDER", help="save the devkit's pictures here")
    options = arguments.parse_args()
    nusc, recordings = NuScenes("v1.0-trainval", str(options.export), verbose=False), Recordings(options)
    results, counts, cover = {}, [], []
    scenes = {scene["token"]: scene for scene in nusc.scene}
    for sample in sorted(nusc.sample, key=lambda s: (scenes[s["scene_token"]]["episode"], s["frame"])):
        scene = scenes[sample["scene_token"]]
        tick = recordings.tick(scene["episode"], sample["frame"])
        names = recordings.dataset.attributes["categories"]
        results[sample["token"]] = list(detections(nusc, sample, scene, tick, names))
        counts += point_counts(nusc, sample)
        cover += overhangs(nusc, sample, tick)
    print(
        f"| scenes, samples, boxes | {len(nusc.scene)}, {len(nusc.sample)}, {len(nusc.sample_annotation)} |"
    )
    verdicts = [evaluate(nusc, results), report_points(counts), report_cover(cover)]
    if options.renders:
        render(nusc, options.renders)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
