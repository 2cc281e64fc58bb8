"""Does `compare` pass and refuse the right copies of real models, and does its search beat random changes?

Two stand-ins keep this to minutes. Photos are 128 pixels a side, not 224. And each copy answers a pool of inputs once:
the 1,000 inputs of a trial are drawn from those answers, so the gate judges clean inputs, classes and slices, but no
everyday changes. A copy that loses nothing is a real one with its answers and the original's swapped at random, which
keeps its flips. One just beyond the tolerance is that, with right answers spoilt at random until it loses 2.1 points.
"""

import argparse
import logging
import re
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import torch
from _timing import record
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from torch import Tensor
from torch.nn import functional as F

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.comparison.groups import Groups, class_groups, slice_groups
from dnntest.comparison.pair import paired
from dnntest.comparison.searching import search, valid_disagreements
from dnntest.reporting.drops import drop_checks
from dnntest.testing import Clean, Materials, Tester, ladders, sweep
from dnntest.testing.vetting import validity_check

INPUTS = 1000
TOLERANCE = 0.02
JUST_BEYOND = 0.021
TRIALS = 200
QUERIES = 500
SIDE = 128
POOL = 2000
FIRST_STAGES = r"/(conv_stem|bn1|blocks/blocks\.[01])/"  # left in float32, or MobileNetV2 loses 6 points
PHOTO_MODELS = {"ResNet-18": "timm:resnet18.a1_in1k", "MobileNetV2": "timm:mobilenetv2_100.ra_in1k"}


class Batches(CalibrationDataReader):
    def __init__(self, x: Tensor) -> None:
        self.batches = iter(x.split(8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {"x": batch.numpy()}


def outcome(errors: pd.DataFrame, groups: Groups) -> str:
    parts = {name: errors[members] for name, members in groups.items() if members.any()}
    outcomes = {check.outcome for check in drop_checks({"clean": errors}, parts, max_drop=TOLERANCE)}
    return next(name for name in ("failed", "undecided", "passed") if name in outcomes)


class Pool:
    """The original's answers to some inputs, to set each copy's beside."""

    def __init__(self, original: Subject, suite: Suite) -> None:
        self.truth = original.labels(suite)
        self.outputs = original.outputs(suite)
        self.answers = self.outputs.argmax(1)
        self.groups = class_groups(original.task, self.truth)
        self.groups |= slice_groups(original, suite)

    def errors(self, answers: Tensor) -> pd.DataFrame:
        return pd.DataFrame({"old": self.answers != self.truth, "new": answers != self.truth}).astype(float)

    def describe(self, name: str, answers: Tensor) -> None:
        """One comparison, on the first 1,000 inputs, beside a plain comparison of accuracy."""
        errors = self.errors(answers)[:INPUTS]
        gaps = errors["new"] - errors["old"]
        changed = int((answers != self.answers)[:INPUTS].sum())
        ours = outcome(errors, {group: members[:INPUTS] for group, members in self.groups.items()})
        plain = "passed" if gaps.mean() <= TOLERANCE else "failed"
        flips = f"{changed} | {(gaps > 0).sum()} | {(gaps < 0).sum()}"
        print(f"| {name} | {len(errors)} | {100 * gaps.mean():.1f} | {flips} | {plain} | {ours} |", flush=True)

    def trials(self, name: str, answers: Tensor) -> None:
        """How often the gate passes copies that flip as this one does."""
        draws = np.random.default_rng(0)
        errors = self.errors(answers).to_numpy()
        spoilt_share = JUST_BEYOND / (1 - errors.mean())
        held_back = passed_wrongly = passed_by_accuracy = 0
        for _ in range(TRIALS):
            rows = draws.integers(len(errors), size=INPUTS)
            equal = pd.DataFrame(draws.permuted(errors[rows], axis=1), columns=["old", "new"])
            held_back += outcome(equal, {group: members[rows] for group, members in self.groups.items()}) != "passed"
            worse = equal.assign(new=np.maximum(equal["new"], draws.random(INPUTS) < spoilt_share))
            passed_wrongly += outcome(worse, {}) == "passed"  # groups could only lower this
            passed_by_accuracy += (worse["new"] - worse["old"]).sum() <= round(TOLERANCE * INPUTS)
        plain = f"accuracy alone passes {20 * passed_by_accuracy / TRIALS:.1f}"
        record(f"`compare`: of 20 like {name} that lose 2.1 points, passed", plain, 20 * passed_wrongly / TRIALS, 1)
        record(f"`compare`: of 20 like {name} that lose nothing, not passed", "", 20 * held_back / TRIALS, 3)


def search_beside_random(name: str, old: Subject, new: Subject, suite: Suite) -> None:
    """Both arms know the clean answers, change only inputs on which those agree, and have the same validator."""
    pair = paired(old, new, suite[:INPUTS])
    check = validity_check(Materials(old, pair.inputs, pair.suite, pair.old_clean.answers, tests=2 * QUERIES))
    plan = ladders(old, suite)
    assert check.is_assessed, check.how
    found = search(pair, plan, lambda: check, QUERIES)

    rows = (pair.changed(pair.old_clean.answers, pair.new_clean.answers) == 0).nonzero()[:, 0]
    clean = [Clean(pair.old_clean.answers[rows]), Clean(pair.new_clean.answers[rows])]
    by_chance = set()
    for old_trial, new_trial in sweep(Tester([old, pair.new], pair.suite[rows]), clean, plan, most=found.queries):
        _, valid = valid_disagreements(pair, old_trial, new_trial, lambda: check)
        by_chance |= set(old_trial.tests.rows[valid].tolist())
    work = f"`compare`: valid disagreements with {name} from {found.queries} random changes ({len(by_chance)})"
    record(work, f"its search ({len(found.disagreements)})", len(by_chance) / max(len(found.disagreements), 1), 1 / 3)


def photos(name: str, folder: Path) -> None:
    original = load_subject(PHOTO_MODELS[name])
    original.preprocessing = preprocessing = replace(original.preprocessing, size=(SIDE, SIDE), resize=None)
    every = load_suite("imagenette", original)
    every = every[np.random.default_rng(0).permutation(len(every))]
    calibration = every[POOL : POOL + 64].x
    suite = every[:POOL].replace(x=every[:POOL].x)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (preprocessing.mean, preprocessing.std))
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(original.model.eval(), calibration[:2], folder / "float.onnx", **options)

    def loaded(file: str) -> Subject:
        return load_subject(str(folder / file), preprocessing=preprocessing, classes=original.classes)

    def int8(x: Tensor, file: str) -> Subject:
        """With 7-bit weights, since sums of 8-bit ones saturate on a processor without VNNI."""
        nodes = [node.name for node in onnx.load(folder / "float.onnx").graph.node]
        kept = [node for node in nodes if name == "MobileNetV2" and re.match(FIRST_STAGES, node)]
        settings = {"per_channel": True, "reduce_range": True, "nodes_to_exclude": kept}
        quantize_static(folder / "float.onnx", folder / file, Batches(x), **settings)
        return loaded(file)

    def fed(change: Callable[[Tensor], Tensor], copy: Subject) -> Tensor:
        return torch.cat([copy.predict(change(x)) for x in suite[:INPUTS].shards()] + [pool.answers[INPUTS:]])

    pool = Pool(original, suite)
    exported = loaded("float.onnx")
    good = int8((calibration - mean) / std, "good.onnx")
    in_float = exported.predict(suite)
    in_int8 = good.predict(suite)
    pool.describe(f"{name}, identical", pool.answers)
    pool.describe(f"{name}, float32", in_float)
    pool.describe(f"{name}, int8", in_int8)
    pool.describe(f"{name}, int8 calibrated without normalising", fed(torch.clone, int8(calibration, "bad.onnx")))
    pool.describe(f"{name}, swapped channels", fed(lambda x: x.flip(1), exported))
    zoomed = fed(lambda x: F.interpolate(x, SIDE * 8 // 7, mode="nearest")[:, :, 9 : 9 + SIDE, 9 : 9 + SIDE], exported)
    pool.describe(f"{name}, another resize", zoomed)
    damaged = pool.outputs.clone()
    label = int(pool.truth.min())
    best_two = damaged[pool.answers == label].topk(2).values
    damaged[:, label] -= (best_two[:, 0] - best_two[:, 1]).quantile(0.2)
    pool.describe(f"{name}, one class that loses a fifth of its answers", damaged.argmax(1))
    pool.trials(f"{name} in float32", in_float)
    pool.trials(f"{name} in int8", in_int8)
    search_beside_random(f"{name} in int8", exported, good, suite)


def sentences() -> None:
    original = load_subject("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    module = torch.ao.quantization.quantize_dynamic(original.model, {torch.nn.Linear})
    int8 = original.replace(model=module, batch_size=1)
    suite = load_suite("sst2")  # its scales depend on the batch
    pool = Pool(original, suite)
    answers = int8.predict(suite)
    pool.describe("DistilBERT, int8", answers)
    pool.trials("DistilBERT in int8", answers)
    with original.evaluating(), int8.evaluating():
        search_beside_random("DistilBERT in int8", original, int8, suite)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*PHOTO_MODELS, "DistilBERT"])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print("| copy | inputs | drop | changed | harmful | helpful | accuracy alone | compare |")
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as place:
            photos(model, Path(place)) if model in PHOTO_MODELS else sentences()
