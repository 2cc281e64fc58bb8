"""DETR on 50 COCO photos: our mAP beside pycocotools', and what the validator of crops sets aside.

Needs coco_val_50 in DNNTEST_DATA.
"""

import os
from pathlib import Path

import torch
from _timing import record
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dnntest import load_subject, load_suite
from dnntest.testing import Materials
from dnntest.transforms import JPEG, Blur, Fog, Noise
from dnntest.validity.checks import scene_check


def main() -> None:
    file = Path(os.environ["DNNTEST_DATA"], "coco_val_50/annotations/instances_val2017.json")
    detr = load_subject("hf:facebook/detr-resnet-50")
    truth = COCO(file)
    outputs = detr.outputs(photos := load_suite(file, detr))
    ids = {image["file_name"]: i for i, image in truth.imgs.items()}
    rows = [
        {"image_id": ids[item], "category_id": int(label), "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
        for item, row in zip(photos.ids, outputs, strict=True)
        for x0, y0, x1, y1, score, label in detr.task.table(row).tolist()
    ]
    scoring = COCOeval(truth, truth.loadRes(rows), "bbox")
    ours = detr.task.score(outputs, photos).value
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    record(f"the gap in mAP (ours is {ours:.4f})", "pycocotools", abs(ours - scoring.stats[0]), 1e-3)

    labelled = photos.replace(y=detr.labels(photos), classes=detr.classes)
    check = scene_check(Materials(detr, labelled, labelled, labelled.y))
    unseen = labelled[30:]
    boxes = detr.task.parts(unseen.y, unseen.y).query("object >= 0").groupby("place").head(5)
    for change, extent in ((JPEG(), 0.3), (Fog(), 0.6), (Noise(), 0.18), (Noise(), 1), (Blur(), 0.1)):
        changed = change(unseen, extent).batch(torch.arange(len(unseen)))
        aside = 1 - check.accepts_parts(changed, boxes).float().mean()
        record(
            f"of {len(boxes)} objects under {change.name} {extent}, those set aside", "", 100 * float(aside), unit="%"
        )


if __name__ == "__main__":
    main()
