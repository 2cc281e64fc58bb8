"""Every paper runs on a reader's own model and folders, and leads with what it found there."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dnntest import load_suite

pytestmark = pytest.mark.full

MODEL = """
import torch
from torch import nn

def fit(train, seed):
    assert len(train) == 240, "only the training images"
    net = nn.Sequential(nn.Conv2d(1, 4, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(256, 3))
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(15):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(train.x), train.y).backward()
        optimiser.step()
    return net
"""
SMALL = {
    "composite-relations": "model mine.py:fit data data suites all timed_images 4 repeats 1",
    "mutation-testing": """model mine.py:fit data data sequence_models none training_seeds 2 mutants 8
        compared_mutants 2 compared_inputs 12 block_model random:resnet8@digits""",
    "neuron-coverage": """digit_models mine.py:fit digit_data data per_class 2 digit_layers 1 cw_steps 2
        digit_weights 100 confidences 0 epsilons 0.1 reference_size 100""",
    "input-validity": """models mine.py:fit data data labels seven counts 4 outlines false latent_epochs 80
        sinvad_generations 30 vae_epochs 1 semantic_steps 5 tested 30""",
    "erroneous-properties": """models mine.py:fit data data repeats 1 generators none seeds 20 held_out 20 screening 200
        iterations 20 sizes 2 repair_iterations 200 rasr_seeds 5 exclusivity_rows 1 exclusivity_seeds 5""",
}


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    for split, count in {"train": 80, "test": 30}.items():
        digits = load_suite("digits", split=split)
        for digit, name in {0: "zero", 3: "three", 7: "seven"}.items():
            (folder := tmp_path / "data" / split / name).mkdir(parents=True)
            for number, image in enumerate(digits[digits.y == digit][:count].x):
                Image.fromarray((255 * image[0]).byte().numpy()).save(folder / f"{number}.png")


def options(words):
    words = words.split()
    return [word for pair in zip(words[::2], words[1::2], strict=True) for word in ("-p", *pair)]


@pytest.mark.parametrize("paper", SMALL)
def test_my_verdicts_lead(paper, mine, tool, tmp_path, trained_once):
    done = tool("dnntest", "run", paper, *options(SMALL[paper]))
    assert done.returncode == 0, done.stderr
    assert done.stdout.split("\n\n")[1].startswith("This run: mine.py:fit on data\n")
    claims = pd.read_csv(tmp_path / "runs" / paper / "claims.csv").query(
        "headline and subject == 'mine.py:fit on data'"
    )
    assert len(claims) and claims["evidence"].all() and claims["rival"].notna().all()
    for page in (tmp_path / "runs/index.html", tmp_path / "runs" / paper / "paper.html"):
        first_headline = page.read_text("utf-8").split('class="headline"')[1]
        assert "Yours: mine.py:fit on data" in first_headline


def test_test_images_are_never_taken_for_training_images(mine, tool):
    for more in ([], ["--dry-run"]):
        done = tool(
            "dnntest", "run", "neuron-coverage", *options("digit_models mine.py:fit digit_data data/test"), *more
        )
        assert "needs training inputs" in done.stdout + done.stderr


def test_a_stronger_refutation_is_still_a_refutation(tool, tmp_path):
    """This model knows every image, and single changes of half of them. So composites find twice what unions do."""
    np.savez(tmp_path / "noise.npz", x=np.random.default_rng(0).integers(0, 256, (40, 16, 16), np.uint8), y=[0] * 40)
    (tmp_path / "knows.py").write_text(
        "import torch\nfrom dnntest import Subject, load_suite\n"
        "from dnntest.experiments.composite_relations import design\n"
        "def build():\n"
        "    images = load_suite('noise.npz')\n"
        "    known = torch.cat([images.x, *(one.follow_ups(images[:20]).x for one in design().components)])\n"
        "    def unknown(x): return (torch.cdist(x.flatten(1), known.flatten(1)).amin(1) > 0.1).long()\n"
        "    return Subject(unknown, classes=['0', '1'], output='labels')\n"
    )
    done = tool(
        "dnntest", "run", "composite-relations", *options("model knows.py:build data noise.npz suites 0 repeats 1")
    )
    assert done.returncode == 0, done.stderr
    claim = pd.read_csv(tmp_path / "runs/composite-relations/claims.csv", index_col="claim").loc["under-half-of-union"]
    assert (claim["measured"], claim["verdict"]) == (2, "contradicted")
