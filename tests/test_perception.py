"""Directions and parts: in stored files, with the other techniques, in JupyterLab, and on a GPU."""

import copy
import math
from pathlib import Path

import nbformat
import pytest
import torch
from torch import nn

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.annotation import equivalence_survey
from dnntest.audit import audit
from dnntest.core.latent import LatentModel
from dnntest.fuzzing import ARand, fuzz
from dnntest.models import latent_model
from dnntest.perception import Directions, Parts, browse, find_directions, find_parts, jacobian, locality, part_quality
from dnntest.repair import evaluate_repair, fine_tune
from dnntest.transforms import Reflection, Rotation, replay


def test_directions_format_1():
    hidden = nn.Linear(4, 4)
    hidden.weight.data = torch.zeros(4, 4)
    hidden.bias.data = torch.full((4,), 0.5)
    model = LatentModel(nn.Sequential(hidden, nn.Unflatten(1, (1, 2, 2))), 4, layers=["0"])
    first, second = Directions.load(Path(__file__).parent / "stored" / "format-1.directions", model)
    assert (first.layer, first.condition, first.extents, first.region.kernel) == ("0", None, (-0.25, 0.25), 1)
    assert second.region.mask.tolist() == [[False, True], [False, False]]
    assert second(model.sample(1), 0.25).x.flatten().tolist() == [0.5, 0.75, 0.5, 0.5]


def flags(count=24):
    """A red or a green square on a grey field, and a model that looks only at their mean colour."""
    x = torch.full((count, 3, 32, 32), 0.5)
    y = torch.arange(count) % 2
    for i, picture in enumerate(x):
        picture[:, 6 + i % 5 :, 4 + i % 7 :][:, :14, :14] = 0.3 + 0.5 * torch.eye(3)[y[i], :, None, None]
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2, bias=False))
    net[2].weight.data = 20 * torch.eye(3)[:2]
    return Subject(net, output="logits"), Suite(x, y)


def test_parts_format_1():
    parts = Parts.load(Path(__file__).parent / "stored" / "format-1.parts")
    failures = load_suite(Path(__file__).parent / "stored" / "format-1-parts.suite")
    assert parts.table()["looks"].tolist() == ["red, centre", "grey, edges", "green, centre", "grey, edges"]
    torch.testing.assert_close(replay(failures.provenance, parts.segment(flags()[1])), failures.x, atol=1e-4, rtol=0)


def test_parts_serve_fuzzing_repair_and_surveys(tmp_path):
    subject, photos = flags()
    parts = find_parts(Suite(photos.x), subject=subject, count=2, backbone="none")
    photos = parts.segment(photos)
    edits = parts.edits()

    found = fuzz(subject, photos, [*edits, Rotation(), Reflection()], objective=ARand(), iterations=400, round_size=20)
    failures = load_suite(found.failures.save(tmp_path / "failures.suite"))
    assert failures.provenance.depth.max() > 2 and "hue of class 0 part 1 (red, centre)" in found.erroneous
    torch.testing.assert_close(replay(failures.provenance, photos), failures.x)

    warm = [edit for edit in edits if edit.name.startswith("warmth of class 0 part 2")]
    tuned = fine_tune(subject, fuzz(subject, photos, warm, iterations=100).failures, learning_rate=0.5)
    [row] = evaluate_repair(subject, tuned, photos, warm).properties.itertuples()
    assert row.rasr_after < row.rasr_before

    survey = equivalence_survey(tmp_path / "survey", photos, edits, pairs=4, forms=1, checks=0, warm_up=0)
    assert len(survey._key) == 16 and all(key["first"] in {t.name for t in edits} for key in survey._key.values())


@pytest.mark.full
def test_parts_serve_an_audit():
    subject, photos = flags()
    parts = find_parts(photos, count=2, backbone="none")
    photos = parts.segment(photos)
    report = audit(subject, photos, budget=math.inf, transformations=parts.edits(by_class=False))
    rates = report.tests.groupby("property")["failed"].mean()
    assert len(rates) == 16 and rates["hue of part 1"] > 0 == rates["hue of part 2"]  # grey has no hue
    torch.testing.assert_close(replay(report.failures.provenance, photos), report.failures.x)


@pytest.mark.full
def test_dinov2s_parts_follow_the_photo(real_data, monkeypatch):
    monkeypatch.delenv("DNNTEST_OFFLINE")
    photos = load_suite(real_data / "imagenet_val_10", load_subject("timm:resnet18.a1_in1k"))
    tench = photos[photos.y == 0]
    parts = find_parts(tench[:10], count=3)
    means = part_quality(parts, parts.segment(tench[10:22])).groupby("masks").mean(numeric_only=True)
    for measure in ("locality", "consistency", "uniqueness"):
        assert means[measure].idxmax() == "found" and means[measure]["found"] > means[measure]["random"] + 0.2


@pytest.mark.full
def test_the_slider_runs_in_jupyterlab(trained_once, lab, page, tmp_path):
    source = """
from dnntest.models import latent_model
from dnntest.perception import browse, find_directions

vae = latent_model("vae", epochs=6)
browse(find_directions(vae, images=2, condition=[3]), vae.sample(6, condition=3))
"""
    kernel = {"kernelspec": {"name": "python3", "display_name": "python3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "alone.ipynb")
    page.set_default_timeout(180_000)
    page.goto(lab.format("alone.ipynb"))
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    picture = page.wait_for_selector("img.widget-image")
    before = picture.get_attribute("src")
    page.locator(".noUi-handle").press("ArrowRight")
    page.wait_for_function("([picture, before]) => picture.src != before", arg=[picture, before])
    page.screenshot(path=tmp_path / "slider.png")
    label = page.locator(".widget-dropdown option").first.text_content()
    assert "% of the image" in " ".join(label.split())  # ipywidgets writes spaces that do not break
    assert (still := page.locator("img[alt^='A still picture']")).count() == 1 and still.is_hidden()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("name", ["vae", "gan"])
def test_a_gpu_agrees_with_the_cpu(name, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    there = latent_model(name, epochs=2, device="cuda")
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path))
    assert latent_model(name, epochs=2, device="cuda").fingerprint() == there.fingerprint()
    generator = copy.deepcopy(there.generator).cpu()
    here = LatentModel(generator, there.size, classes=there.classes, layers=there.layers, truncation=there.truncation)
    items = there.sample(8, condition=3)
    torch.testing.assert_close(items.x, here.sample(8, condition=3).x, atol=1e-4, rtol=0)
    z = items.extras["latent"][0]
    torch.testing.assert_close(jacobian(there, z, 3), jacobian(here, z, 3), atol=1e-3, rtol=0)

    found = find_directions(there, condition=3, images=2)
    moved = Directions.from_tensors(found.tensors(), here)
    edited = found[0].on_batch(next(items.batches()).to(there.device)).x
    assert edited.is_cuda
    torch.testing.assert_close(edited.cpu(), moved[0](items).x, atol=1e-4, rtol=0)
    assert (locality(found, items).inside - locality(moved, items).inside).abs().max() < 1e-2
    browse(found, there.embed(load_suite("digits").sample(100), steps=5))
