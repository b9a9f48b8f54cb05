"""Draws a docs page's picture from a recording: `record_pictures.py FILE.h5 docs/PAGE.png`."""

import io
import sys
import textwrap

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Polygon, Rectangle
from PIL import Image
from scipy.spatial.transform import Rotation

from carla_air_ros.tools.record import Dataset

VEHICLES = {"ego_vehicle": "car", "SimpleFlight": "drone"}


def views(figure, sample, with_boxes):
    """Three columns of cameras, and a tall panel for the caller."""
    grid = figure.add_gridspec(2, 4, width_ratios=(1, 1, 1, 1.5))
    for row, (vehicle, title) in enumerate(VEHICLES.items()):
        for column, camera in enumerate(("rgb", "depth", "semantic")):
            if (view := sample.get(f"sensors/{vehicle}/{camera}")) is None:
                continue
            axes = figure.add_subplot(grid[row, column], title=f"{title}: {camera}", xticks=[], yticks=[])
            axes.imshow(np.minimum(view["image"], 60) if camera == "depth" else view["image"], "turbo_r")
            boxes = sample[f"scene/labels_2d/{vehicle}/{camera}"]["objects"]["visible_box_px"]
            for left, top, right, bottom in boxes if with_boxes else ():
                axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="white"))
    return figure.add_subplot(grid[:, 3], aspect="equal")


def air_ground(figure, dataset):
    def company(index):
        boxes = dataset[index]["scene/labels_2d/SimpleFlight/rgb"]["objects"]
        return (boxes["depth_m"] < 30).sum()

    sample = dataset[max(range(len(dataset)), key=company)]
    axes, car = views(figure, sample, True), sample["dynamics/ego_vehicle/odometry"]
    axes.set(title="lidar and 3D boxes, m", xlim=(-30, 30), ylim=(-30, 30))
    points = sample["sensors/ego_vehicle/lidar"]["points"]
    axes.plot(points["x"], points["y"], ",", color="grey")
    for box in sample["scene/labels_3d"]["objects"]:
        outline = box["size"] * [(0.5, 0.5, 0), (0.5, -0.5, 0), (-0.5, -0.5, 0), (-0.5, 0.5, 0)]
        in_map = Rotation.from_quat(box["orientation"]).apply(outline) + box["centre"]
        in_car = Rotation.from_quat(car["pose_orientation"]).inv().apply(in_map - car["pose_position"])
        axes.add_patch(Polygon(in_car[:, :2], fill=False, color="red"))


def navigation(figure, dataset):
    route = dataset.attributes["route"]
    axes, points = views(figure, dataset[len(dataset) // 3], False), np.array(route["waypoints"])
    axes.set(title="the route in map, m")
    for leg in route["legs"]:
        label = textwrap.fill(leg["instruction"], 36)
        axes.plot(*points[leg["first"] : leg["last"] + 2, :2].T, linewidth=3, label=label)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)


def main(recording, target):
    source = f"{recording}.png"  # the contact sheet, where there is one
    with Dataset(recording) as dataset:
        if draw := {"air-ground": air_ground, "navigation": navigation}.get(dataset.attributes["preset"]):
            plt.rcParams["font.size"] = 8
            draw(figure := plt.figure(figsize=(11, 4.2), layout="constrained"), dataset)
            figure.savefig(source := io.BytesIO(), dpi=100)
    picture = Image.open(source).convert("RGB")
    picture.thumbnail((1100, 1100))
    picture.quantize(160, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(target, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
