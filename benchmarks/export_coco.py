"""Score the recorded labels against their COCO export with pycocotools. The AP must be 1."""

import contextlib
import io
import sys

import numpy as np
from export_common import Recordings, parser
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def detections(coco, recordings):
    """Each recorded label, with a mask that pycocotools has encoded."""
    ids = {category["name"]: category["id"] for category in coco.cats.values()}
    for image in coco.imgs.values():
        tick = recordings.tick(image["episode"], image["frame"])
        view = tick[f"scene/labels_2d/{image['camera']}"]
        for value, label in enumerate(view["objects"], 1):
            left, top, right, bottom = label["visible_box_px"].tolist()
            yield {
                "image_id": image["id"],
                "category_id": ids[recordings.dataset.attributes["categories"][label["category"]]],
                "bbox": [left, top, right - left, bottom - top],
                "segmentation": masks.encode(np.asfortranarray(view["mask"] == value, np.uint8)),
                "score": 1.0,
            }


def check(path, recordings):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(path)
    if not coco.imgs:
        return []
    found, verdicts = list(detections(coco, recordings)), []
    for kind in ("bbox", "segm"):
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(coco, coco.loadRes([dict(row) for row in found]), kind)
            evaluation.evaluate()
            evaluation.accumulate()
        precision = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
        scores = {row["name"]: ap for row, ap in zip(coco.cats.values(), precision, strict=True) if ap >= 0}
        print(f"| {path.stem}, AP of {kind} | {', '.join(f'{n} {ap:.3f}' for n, ap in scores.items())} |")
        verdicts.append(bool(scores) and min(scores.values()) > 0.9999)
    rows = list(coco.anns.values())
    tight = sum(
        masks.toBbox(row["segmentation"]).tolist() == row["bbox"]
        and masks.area(row["segmentation"]) == row["area"] > 0
        for row in rows
    )
    print(f"| {path.stem}, images, objects, regions to ignore | {len(coco.imgs)}, {len(found)}, ", end="")
    print(f"{sum(row['iscrowd'] for row in rows)} |")
    print(f"| {path.stem}, masks with the stated box and area | {tight} of {len(rows)} |")
    return [*verdicts, tight == len(rows)]


def main():
    options = parser(__doc__).parse_args()
    paths = sorted(options.export.glob("annotations/instances_*.json"))
    verdicts = [verdict for path in paths for verdict in check(path, Recordings(options))]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
