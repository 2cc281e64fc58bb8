"""Text models, from strings to an audit, as a user meets them."""

import json
import re
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn
from typer.testing import CliRunner

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest._runtime.csv_files import read_written
from dnntest.annotation import analyse, equivalence_survey, validity_survey
from dnntest.audit import audit, compare, repair
from dnntest.cli import _app
from dnntest.core.errors import InputError
from dnntest.core.seeding import seeded
from dnntest.coverage import NC, TKNC, measure
from dnntest.data import Vocabulary, sample_reviews
from dnntest.diagnosis import find_shortcuts
from dnntest.fuzzing import fuzz, prioritise, random_mutants
from dnntest.metamorphic import Relation, check_relations
from dnntest.models import train_classifier
from dnntest.models._readers import Reader
from dnntest.mutation import GF, mutate
from dnntest.text import Case, KeyboardSlips, Links, Names, Punctuation, Spacing, SwappedLetters, text_transformations
from dnntest.transforms import Blur, replay
from dnntest.validity import meaning

TRAIN = sample_reviews(600, seed=1)
REVIEWS = sample_reviews(60)
ODD = [
    "",
    " ",
    "هذا الفيلم رائع جدا",
    "🎬👩‍👩‍👧",
    "good " * 30_000,
    "=1+1 is <script>alert(1)</script> good",
    'a "b",\r\nc',
]
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def pipeline(train=TRAIN):
    return make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=30)).fit(train.texts, train.y)


@pytest.fixture(autouse=True)
def stand_in_encoder(monkeypatch):
    counting = HashingVectorizer(n_features=128).transform
    monkeypatch.setattr(meaning, "sentence_encoder", lambda *_: lambda texts: counting(texts).toarray())


@pytest.fixture(scope="module")
def counter():
    return Subject(pipeline(), classes=TRAIN.classes)


@pytest.fixture(scope="module")
def reader():
    words = Vocabulary.fit(TRAIN.texts, length=12)
    with seeded(0):
        subject = Subject(Reader("gru", classes=2, words=len(words.words)), tokeniser=words, classes=TRAIN.classes)
    train_classifier(subject := subject.replace(output="logit"), TRAIN, epochs=5, learning_rate=0.02)
    return subject


@pytest.mark.parametrize("change", text_transformations(), ids=lambda own: own.name)
def test_a_change_replays_and_does_not_depend_on_the_other_texts(change, tmp_path):
    texts = REVIEWS.texts + [text[:3000] for text in ODD]
    suite = Suite(texts)
    made = Suite.load(Links()(change(suite, seed=3)).save(tmp_path / "made.suite"))
    assert replay(made.provenance, suite).equal(made.x)
    assert change(suite, 0).texts == texts != change(suite, 1).texts
    assert change(suite, 0.5).texts[:9] == change(Suite(texts[:9]), 0.5).texts != change(suite, 0.5, seed=1).texts


def test_a_change_that_does_nothing_or_is_never_read_is_no_test(reader):
    tail = " and so on" * 4  # which is all that the reader keeps
    suite = Suite(["Anna is good", "it is good", f"Anna is good{tail}"])
    assert check_relations(reader, suite, [Relation(Names(), 1)])["id"].tolist() == ["0"]
    assert check_relations(reader, suite[:2], [Relation(Case(), 1)])["failed"].tolist() == [False, False]
    report = audit(reader, suite, tests=50, transformations=[Names()])
    assert set(report.tests["source"]) == {"0"} and report.preflight.cut == 1


def test_a_plain_function_and_a_domain_are_given_strings(counter):
    negated = Relation(
        lambda texts: [text.replace(" is not ", " is ") for text in texts],
        domain=lambda texts: [" is not " in text for text in texts],
        output={0: 1, 1: 0},
    )
    results = check_relations(counter, REVIEWS, [negated])
    assert list(results["id"]) == [str(i) for i, text in enumerate(REVIEWS.texts) if " is not " in text]
    with pytest.raises(InputError, match="blur takes images"):
        Blur()(REVIEWS)


def test_techniques_give_for_strings_what_they_give_for_their_tokens(reader):
    tokens, lengths = reader.tokeniser(REVIEWS.texts)
    ids = Suite(tokens, REVIEWS.y, classes=REVIEWS.classes, extras={"lengths": lengths})
    assert torch.allclose(reader.outputs(REVIEWS), reader.outputs(ids), atol=1e-5)
    assert measure(reader, REVIEWS, [NC(), TKNC(2)]).equals(measure(reader, ids, [NC(), TKNC(2)]))
    kills = [mutate(reader, suite, GF(1, std=3), count=6, threshold=0).kills.matrix for suite in (REVIEWS, ids)]
    assert kills[0].equal(kills[1]) and kills[0].any()


def test_fuzzing_and_prioritising(reader):
    changes = [KeyboardSlips(), SwappedLetters(), Links()]
    found = fuzz(reader, REVIEWS, changes, objective=NC(0.5), iterations=200).failures
    assert len(found) and replay(found.provenance, REVIEWS).equal(found.x) and reader.accuracy(found) == 0
    mutants = random_mutants(reader, REVIEWS, changes, mutations=3)
    failed = prioritise(reader, mutants, REVIEWS)["failed"]
    assert failed.any() and failed.tolist() == (reader.predict(mutants) != mutants.y).tolist()


def test_every_failure_is_reduced_to_edits_that_are_all_needed():
    needs_both = Subject(lambda texts: [int("first" in text or "final" in text) for text in texts])
    suite = Suite([f"these first words stand before those final words number {i}" for i in range(4)])
    found = audit(needs_both, suite, tests=24, transformations={SwappedLetters(): (0.6, 1)}).mildest
    assert len(found) == 4 and found.provenance["smallest"].all()
    assert suite.modality.distance(found.x, suite[list(found.provenance["source"])].x).tolist() == [2] * 4


def test_planted_flaws_are_named_and_a_healthy_model_has_none():
    reviews = sample_reviews(400)
    truth = dict(zip(reviews.texts, reviews.y.tolist(), strict=True))

    def names(rule):
        model = Subject(lambda texts: [truth.get(text, 0) ^ rule(text) for text in texts], classes=reviews.classes)
        return [
            finding.name
            for finding in audit(model, reviews, tests=10).findings
            if finding.kind in ("slice", "shortcut")
        ]

    assert names(lambda text: "wasn't" in text) == ["word “wasn't”"]
    assert names(lambda text: len(text.split()) > 13)[:1] == ["high length"]
    assert names(lambda text: sum(map(ord, text)) % 9 == 0) == []


@pytest.mark.full
def test_the_command_keeps_odd_texts_as_text_and_gates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text("def build():\n    return lambda texts: [int('good' in t[-99:]) for t in texts]\n")
    texts = ODD + [f"a good film {i}" for i in range(20)] + [f"a dull film {i}" for i in range(20)]
    pd.DataFrame({"text": texts, "label": [int("good" in text) for text in texts]}).to_csv("r.csv", index=False)
    words = "audit m.py:build r.csv --tests 600 --transformations any-language --max-failure-rate 0 --junit j.xml"
    done = CliRunner().invoke(_app, words.split())
    assert done.exit_code == 1 and "47 read" in done.output, done.output
    report = json.loads((tmp_path / "audit/report.json").read_text())
    page = (tmp_path / "audit/report.html").read_text()
    assert [report[key] for key in ("modality", "images", "tests", "clean_accuracy")] == ["text", 47, 600, 1]
    assert "<script" not in page and "<ins>" in page and not re.search(r"\bimages?\b", page.partition("</style>")[2])
    assert "\n=" not in (raw := (tmp_path / "audit/failures.csv").read_text()) and ",=1" not in raw
    assert set(read_written(tmp_path / "audit/failures.csv")["before"]) <= set(texts)
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"
    again = CliRunner().invoke(_app, [*words.split()[:7], "--baseline", "audit", "--out", "again"])
    assert again.exit_code == 0, again.output


@pytest.mark.full
def test_compare_and_repair(counter, reader):
    letters = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(1, 6)), LogisticRegression(C=30))
    other = Subject(letters.fit(TRAIN.texts, TRAIN.y), classes=TRAIN.classes)
    changes = {SwappedLetters(): (0.5, 1)}
    reviews = sample_reviews(120)
    assert compare(counter, other, reviews, transformations=changes).table["verdict"]["overall"] == "better"
    report = audit(reader, reviews, tests=300, transformations=changes)
    assert repair(reader, reviews, report.failures, transformations=changes).trained_on >= 10


def test_a_module_that_wants_tokens_is_told_so():
    with pytest.raises(TypeError) as raised:
        Subject(nn.Embedding(5, 2)).predict(REVIEWS)
    assert "tokeniser=" in raised.value.__notes__[0]


def test_a_survey_holds_the_texts(counter, tmp_path):
    survey = validity_survey(tmp_path / "s", {"typos": KeyboardSlips()(REVIEWS[:4])}, checks=REVIEWS, subject=counter)
    for name in "ab":
        survey.script(name, lambda question: question.get("correct") or question["expected"])
    assert analyse(survey, scripted=True).questions["preserved"].tolist() == [True] * 4
    equivalence_survey(tmp_path / "e", REVIEWS, [Links(), Names()], pairs=2, forms=1, checks=2, warm_up=1)
    pairs = [
        [(tmp_path / "e/images" / file.name.replace("-0", end)).read_text() for end in ("-0", "-1")]
        for file in (tmp_path / "e/images").glob("*-0.txt")
    ]
    assert len(pairs) == 11 and all(before != after and before in REVIEWS.texts for before, after in pairs)
    assert set(KeyboardSlips()(REVIEWS[:4]).texts) < {file.read_text() for file in (tmp_path / "s/images").iterdir()}


@pytest.mark.full
def test_a_browser_shows_a_text_as_text(page, served, tmp_path):
    one = Suite([ODD[5] + ODD[2]], [1], classes=TRAIN.classes)
    _, link, *_ = served("serve", validity_survey(tmp_path / "s", {"odd": one}, checks=one))
    page.goto(link)
    while not page.locator("blockquote").count():
        page.locator("button.main").first.click()
        page.wait_for_timeout(500)
    assert page.locator("blockquote").inner_text() == one.texts[0] and not page.refused


@pytest.mark.full
def test_clean_answers_are_those_of_the_transformers_pipeline(real_data, monkeypatch):
    import transformers

    monkeypatch.delenv("DNNTEST_OFFLINE")
    subject = load_subject(f"hf:{SST2}")
    sentences = load_suite(real_data / "sst2/dev.tsv", subject)
    assert len(sentences) == 872
    theirs = transformers.pipeline("text-classification", SST2, device="cpu")((some := sentences[::12]).texts)
    best = subject.outputs(some).softmax(1).max(1)
    assert [subject.classes[i] for i in best.indices] == [answer["label"] for answer in theirs]
    assert torch.allclose(best.values, torch.tensor([answer["score"] for answer in theirs]), atol=1e-4)


@pytest.mark.parametrize("sign", ["👍", ":)"])
def test_an_emoji_that_decides_the_class_is_a_shortcut(sign):
    texts = Suite([f"we saw film {number} {sign * (number % 2)} today" for number in range(80)], [0, 1] * 40)
    swayed = Subject(lambda texts: [int(sign in text) for text in texts], classes=["bad", "good"], output="labels")
    [finding] = find_shortcuts(swayed, texts).findings
    assert finding.title == f"The word “{sign}” decides the class good"


def test_no_slip_of_typing_joins_two_numbers():
    texts = Suite(["room 3 12", "数量为3\uff0c15号送到\uff0c谢谢"])
    assert Punctuation()(texts, 1).texts[1] == "数量为3\uff0c15号送到谢谢."
    assert all("3 12" in Spacing()(texts, 1, seed=seed).texts[0] for seed in range(9))
