"""The paper on erroneous properties, and its parts working together."""

import math

import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr
from torch import nn

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.core.latent import LatentModel
from dnntest.core.seeding import derive_seed
from dnntest.experiments._subjects import per_subject
from dnntest.experiments.erroneous_properties.cells import Fuzzer
from dnntest.experiments.erroneous_properties.setups import build
from dnntest.fuzzing import ARand, fuzz
from dnntest.perception import find_directions
from dnntest.repair import evaluate_repair, fine_tune
from dnntest.studies import find_paper
from dnntest.studies.replicates import Replicate
from dnntest.transforms import Brightness, Noise, Translation, replay

PAPER = "erroneous-properties"


def test_directions_skip_unfaithful_seeds_and_their_chains_replay():
    """The generator draws flat grey, so it loses the bright corner that puts the last two seeds in class 1."""

    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.full((1, 8, 8), 0.2))

        def forward(self, z):
            return 0.5 + z[:, :1, None, None] * self.weight

    class Corner(nn.Module):
        def forward(self, x):
            return 10 * (x[:, :, 0, 0] - 0.6)

    model = LatentModel(Flat(), 2)
    subject = Subject(Corner(), output="logit")
    x = torch.full((4, 1, 8, 8), 0.5)
    x[2:, :, 0, 0] = 1
    seeds = model.embed(Suite(x))
    directions = list(find_directions(model, images=2))
    found = fuzz(subject, seeds, [*directions, Brightness()], objective=ARand(), iterations=300, round_size=4)
    perceptual = found.log[found.log.transformation != "brightness"]
    assert set(perceptual.source) == {"0", "1"} and perceptual.failed.any()
    assert set(found.log.source) == set(seeds.ids) and found.failures.provenance.depth.max() > 2
    torch.testing.assert_close(replay(found.failures.provenance, seeds, using=directions), found.failures.x)


@pytest.mark.full
def test_the_face_model_is_repaired_with_its_triplet_loss(real_data):
    subject = load_subject("dnntest:facenet")
    faces = load_suite("orl_faces", subject)
    changes = [Noise(), Translation()]
    seeds = faces[faces.y < 6]
    held_out = faces[faces.y >= 6]
    failures = fuzz(subject, seeds, changes, iterations=400).failures
    tuned = fine_tune(subject, failures, sources=seeds, replay=seeds, learning_rate=1e-3)
    rates = evaluate_repair(subject, tuned, held_out, changes, inputs=60, mutations=3).properties
    assert rates.rasr_after.mean() < rates.rasr_before.mean()


@pytest.mark.full
def test_quick_run_and_its_page(tmp_path, page, quick_run):
    quick_run(PAPER)
    tables = tmp_path / "runs" / PAPER / "tables"
    assert pd.read_csv(tables / "subjects.csv")["of them perception"].min() >= 20
    rates = pd.read_csv(tables / "failure_rates.csv").query("deck == 'mixed' and objective == 'NC'")
    centred = [rates[name] - rates.groupby("repeat")[name].transform("mean") for name in ("offered", "rate")]
    shown = pd.read_csv(tables / "table4.csv", dtype=str).NC[0].strip("* ").replace("\N{MINUS SIGN}", "-")
    assert float(shown) == pytest.approx(pearsonr(*centred)[0], abs=0.0051)
    assert rates.repeat.nunique() == 3
    assert pd.read_csv(tables / "repair_outcomes.csv").groupby("repeat").loss_before.mean().nunique() == 3
    claims = pd.read_csv(tables.parent / "claims.csv", index_col="claim")
    assert set(claims.verdict[["consistent", "unique"]]) == {"not run"}
    assert claims.query("headline").control.notna().all() and set(claims.query("headline").units) == {3}
    assert claims.query("headline").rival_measured.notna().all()
    arms = pd.read_csv(tables / "table5.csv", index_col="arm")["failures mended"]
    assert arms["Eq. 1"] > 0.25 > arms["random step"]
    assert not pd.read_csv(tables / "repair_outcomes.csv").transformation.str.match("rotation|reflection").any()
    page.goto((tables.parent / "paper.html").as_uri())
    assert page.refused == [] and page.locator("img").count() >= 12
    assert page.get_by_label("Steps along it").is_visible()
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []


def test_the_paper_profile_asks_for_the_users_files(tool):
    done = tool("dnntest", "run", PAPER, "--profile", "paper")
    assert done.returncode == 2 and "subjects.py" in done.stderr


@pytest.mark.full
def test_a_recorded_replicate_is_what_this_code_gives(real_data):
    """ARand's campaigns with the plain transformations. On another processor, a near tie may go the other way."""
    paper = find_paper(PAPER)
    replicate = Replicate.load(min(paper.reference.glob("trapping_mobilenet*")))
    settings = per_subject(paper.resolve("reference"))[0]
    repeat = replicate.seed % settings["repeats"]
    setup = build(settings | {"generators": "none"}, repeat)  # plain transformations need no parts
    seeds = setup.seeds.sample(math.ceil(5 * len(setup.transformations) / 20), seed=setup.seed)
    fuzzer = Fuzzer(setup, "ARand", settings["round_size"])
    seed = derive_seed(setup.seed, "ARand", "input", 0)
    log = fuzzer(seeds, setup.transformations, 5 * len(setup.transformations), seed=seed).log
    recorded = replicate.tables["failures"].query("deck == 'plain' and objective == 'ARand' and orientation == 'input'")
    assert len(recorded) > 5 and len(set(recorded["iteration"]) ^ set(log.index[log["failed"]])) <= 1
