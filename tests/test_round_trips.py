"""Whatever is written reads back the same, whatever characters it holds."""

import csv
import io
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from dnntest import Subject, Suite
from dnntest._runtime.csv_files import read_written, write_table
from dnntest._runtime.files import read_text
from dnntest._runtime.users_tables import read_table
from dnntest.annotation import export_answers, import_answers, validity_survey
from dnntest.annotation._seating import Seating
from dnntest.core.errors import InputError
from dnntest.core.latent import LatentModel
from dnntest.mutation import GF, Mutants, mutate
from dnntest.perception import Direction, Directions
from dnntest.studies._profiles import _read
from dnntest.studies.parameters import Parameter
from dnntest.validity._file import Saved, read_validator


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


AWKWARD = [*"\"',;|\t\r\n\0 =+-@#.\\\ufeff\x1a\x85\u2028é€😀", "\r\n", "NA", "nan", "True", "007", "1e3", "inf", "a"]
texts = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=4).map("".join) | st.text(min_size=1, max_size=6)
words = st.text("abcüéß€ñÖ'-", min_size=1, max_size=6)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """A path that no other example has used."""
    root = tmp_path_factory.mktemp("examples")
    return lambda name: Path(tempfile.mkdtemp(dir=root), name)


def random(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 4))
    kinds = [texts, texts | st.none(), st.integers(-(2**63), 2**63 - 1), st.booleans(), st.floats(width=16)]
    names = draw(st.lists(texts, min_size=1, max_size=3, unique=True))
    return {name: draw(st.lists(draw(st.sampled_from(kinds)), min_size=rows, max_size=rows)) for name in names}


@examples(300)
@given(columns=tables(), bom=st.booleans())
@example(columns={"0": ["\0\0\0"]}, bom=False)
def test_a_table_reads_back_the_same(fresh, columns, bom):
    write_table(path := fresh("t.csv"), pd.DataFrame(columns, dtype=object), bom=bom, digits=17)
    found = read_written(path)
    assert list(found) == list(columns)
    for name, values in columns.items():
        wanted = [None if pd.isna(v) else pytest.approx(v, rel=1e-12) if isinstance(v, float) else v for v in values]
        assert [None if pd.isna(value) else value for value in found[name].tolist()] == wanted
    header, *body = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))
    assert [len(row) for row in body] == [len(header)] * len(found)
    for row in [header, *body]:  # a spreadsheet would run these
        assert not [cell for cell in row if cell.startswith(("=", "@", "+"))]


@examples(150)
@given(
    rows=st.lists(st.tuples(words, st.text('ab ,;|\t"é', max_size=5)), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=encodings,
)
def test_a_sheet_written_by_the_csv_module_is_read(fresh, rows, delimiter, ending, encoding):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_ALL)
    writer.writerows([["My photos"], [], ["File", "Note"], *rows])
    (path := fresh("t.csv")).write_bytes(text.getvalue().encode(encoding))
    assert list(read_table(path, {"file": [], "note": []}).itertuples(index=False, name=None)) == rows


@examples(100)
@given(notes=st.lists(st.sampled_from(["ok", '"dark', '"', '5" wide', '"a" b', '"fine"']), min_size=2, max_size=5))
def test_stray_quotes_never_lose_a_row(fresh, notes):
    (path := fresh("t.csv")).write_text("file,note\n" + "".join(f"{i},{note}\n" for i, note in enumerate(notes)))
    try:
        assert read_table(path, {"file": []})["file"].tolist() == list(map(str, range(len(notes))))
    except InputError as error:
        assert "quote" in str(error) and {'"dark', '"'} & set(notes)


@examples(150)
@given(text=st.text(st.characters(min_codepoint=32, codec="utf-8", exclude_characters="\ufeff")), encoding=encodings)
def test_any_unicode_is_decoded(fresh, text, encoding):
    (path := fresh("t.txt")).write_bytes(text.encode(encoding))
    assert read_text(path, limit_mb=1) == text


@examples(100)
@given(
    items=st.lists(st.text("abé%:/.", min_size=1, max_size=5), min_size=1, max_size=3),
    form=st.sampled_from(["{}", '"{}"', "[{}]", "{},", "{}  # a note", "\u201c{}\u201d"]),
    line=st.sampled_from(["my_list = {}", "My-List={}", "  my_list = {}", "my_list: {}"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=encodings,
)
def test_settings_are_read_however_they_are_typed(fresh, items, form, line, ending, encoding):
    text = ending.join(["; mine", "[Paper.Quick]", line.format(form.format(", ".join(items))), ""])
    (path := fresh("s.ini")).write_bytes(text.encode(encoding))
    assert Parameter("my_list", "list[str]").convert(_read(path)["paper.quick"]["my_list"]) == items


@examples(40)
@given(ids=st.lists(texts, min_size=1, max_size=9, unique=True), kind=st.integers(0, 3), seed=seeds, data=st.data())
def test_a_suite(fresh, ids, kind, seed, data):
    x = random(seed, len(ids), 1, 2, 3)
    x = [x, (255 * x).byte(), x[:, 0] - 0.5, (9 * x).long().flatten(1)][kind]
    suite = Suite(x, range(len(ids)), ids=ids, classes=ids, extras={ids[0]: random(seed, len(ids))})
    loaded = Suite.load(suite.save(fresh("s.suite")))
    assert loaded.fingerprint() == suite.fingerprint() and loaded.ids == loaded.classes == tuple(ids)
    order = data.draw(st.permutations(range(len(ids))))[: data.draw(st.integers(1, 3))]
    assert torch.equal(loaded[order].x, suite.x[order])


@examples(10)
@given(ratio=st.floats(0.1, 1), seed=seeds)
def test_mutants(fresh, ratio, seed):
    model = nn.Linear(3, 4)
    model.weight.data = random(seed, 4, 3)
    model.bias.data = torch.zeros(4)
    subject = Subject(nn.Sequential(model), output="logits")
    made = mutate(subject, Suite(random(seed, 5, 3)), GF(ratio), count=2, threshold=0, seed=seed)
    assert Mutants.load(made.save(fresh("m.json"))) == made


@examples(10)
@given(count=st.integers(1, 3), reach=st.floats(0.125, 9), seed=seeds)
def test_directions(fresh, count, reach, seed):
    model = LatentModel(nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.Unflatten(1, (1, 2, 2))), 4, layers=["0"])
    made = Directions(Direction(model, vector, reach=reach) for vector in random(seed, count, 4))
    assert list(Directions.load(made.save(fresh("d.directions")), model)) == list(made)


class Typical(Saved):
    def __init__(self, title):
        self._settings = {"title": title}

    def learn(self, train):
        self.mean = train.x.mean(0)

    def scores(self, x):
        return -(x - self.mean).flatten(1).norm(dim=1)

    def cut(self, clean):
        return float(clean.median())

    def _learnt(self):
        return {}, {"mean": self.mean}

    def _restore(self, values, tensors):
        self.mean = tensors["mean"]


@examples(10)
@given(title=texts, seed=seeds)
def test_a_validator(fresh, title, seed):
    fitted = Typical(title).fit(images := Suite(random(seed, 50, 1, 2, 2)))
    again = read_validator(fitted.save(fresh("v.validator")))
    assert (again._settings, again.threshold) == ({"title": title}, fitted.threshold)
    assert torch.equal(again.score(images), fitted.score(images))


def survey_of(folder, classes, count):
    suite = Suite(random(0, count, 1, 2, 2), torch.arange(count) % 2, classes=classes)
    return validity_survey(folder, {"made": suite}, checks=suite, form_size=1)


@examples(25)
@given(classes=st.lists(texts, min_size=2, max_size=2, unique=True), name=st.text("=+@'\",;é7 a", max_size=4))
def test_a_surveys_answers(fresh, classes, name):
    first, second = (survey_of(fresh("survey"), classes, 2) for _ in range(2))
    first.script(f"{name}x", lambda question: question.get("correct") or question["expected"])
    export_answers(first, path := fresh("answers.csv"))
    assert import_answers(second, path) == 2
    columns = ["question", "assessor", "scripted", "answer"]
    assert second.answers()[columns].equals(first.answers()[columns])


@examples(15)
@given(turns=st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from(["right", "wrong", "bad"])), max_size=12))
def test_a_seating_that_keeps_up_agrees_with_a_new_one(fresh, turns):
    survey = survey_of(fresh("survey"), ["cat", "dog"], 3)
    for name, how in turns:
        with survey._store() as store:
            due = Seating(survey.forms, survey.assessors, survey._status, True).free_form(store, name)
        asked = []

        def choose(question, how=how, asked=asked):
            asked.append(question["question"])
            return {"right": question.get("correct", "cat"), "wrong": "none of these"}.get(how, "no such answer")

        try:
            survey.script(name, choose)
        except InputError:
            assert due is None or how == "bad"
        assert asked[:1] == (survey.forms[due][:1] if due else [])
    assert "surplus" not in set(survey.progress(scripted=True)["status"])
