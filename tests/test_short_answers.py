"""A file's right answers and a model's replies are read as people write them, in any language."""

import pytest
from users_files import FILMS, table

from dnntest import Subject, load_suite
from dnntest.audit import audit
from dnntest.core.errors import InputError
from dnntest.data.questions import read_prompts
from dnntest.prompts.changes import is_movable


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replying(reply):
    return Subject(lambda prompts: [reply(prompt) for prompt in prompts], task="generation", samples=False)


@pytest.mark.parametrize(
    ("cells", "right"),
    [
        (["2,5", "1.250", "7"], [["2,5", "2.5"], ["1.250", "1250"], ["7"]]),
        (["1 250", "4.2E+01", "007"], [["1 250", "1250"], ["4.2E+01", "42"], ["007"]]),
        (["1,250", "#DIV/0!", "7"], [["1,250"], ["7"]]),
        (["2,5", "#BLM", "Rome"], [["2,5"], ["#BLM"], ["Rome"]]),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped")
def test_numeric_answers_are_read_as_a_spreadsheet_wrote_them(cells, right):
    assert read_prompts(table("csv", question=FILMS[:3], answer=cells)).y.tolist() == right


def test_an_answer_that_may_be_an_accountants_negative_is_refused():
    with pytest.raises(InputError, match=r"line 3: '\(7\)' may be a negative"):
        read_prompts(table("csv", question=FILMS[:3], answer=["1", "(7)", "2"]))


@pytest.mark.parametrize("reply", ["Mark Twain", "Clemens"])
@pytest.mark.parametrize(
    "columns",
    [
        {"answer": [{"value": "Mark Twain", "aliases": ["Clemens"]}] * 12},
        {"answer": ["Mark Twain"] * 12, "answer_aliases": [["Clemens", "Sam"]] * 12},
    ],
)
def test_an_answer_and_its_aliases_are_all_right(columns, reply):
    model = replying(lambda prompt: reply)
    assert model.accuracy(load_suite(table("jsonl", question=FILMS, **columns), model)) == 1


def test_questions_about_images_are_refused():
    with pytest.raises(InputError, match="'picture' names images"):
        read_prompts(table("csv", question=FILMS, answer=["red"] * 12, picture=[f"{i}.jpg" for i in range(12)]))


@pytest.mark.parametrize(("answer", "reply"), [("\u0130zmir", "izmir"), ("k\u0131rm\u0131z\u0131", "KIRMIZI")])
def test_turkish_answers_are_compared_without_case(answer, reply):
    assert (
        replying(lambda prompt: reply).accuracy(read_prompts(table("csv", question=FILMS, answer=[answer] * 12))) == 1
    )


def test_a_typo_in_a_quotation_is_no_valid_failure():
    words = ["house", "garden", "window", "table", "orange", "yellow", "bridge", "castle"]
    path = table("jsonl", question=[f'Reverse "{word}".' for word in words], answer=[word[::-1] for word in words])
    tests = audit(replying(lambda prompt: prompt.split('"')[1][::-1]), read_prompts(path), tests=100).tests
    assert tests["failed"].any() and not tests["valid_failure"].any()


@pytest.mark.parametrize("reply", ["Antwort: 12", "答案\uff1a12", "答案是12", "\u0967\u0968", "\u0661\u0662"])
def test_a_number_is_read_in_other_languages(reply):
    assert replying(lambda prompt: reply).accuracy(read_prompts(table("csv", question=FILMS, answer=[12] * 12))) == 1


@pytest.mark.parametrize(("option", "can_move"), [("A und B", False), ("A和B", False), ("A y B", False), ("CaF", True)])
def test_options_that_name_others_stay_in_place_in_any_language(option, can_move):
    [prompt] = read_prompts(table("jsonl", question=["Which?"], choices=[["x", "y", option]], answer=["C"])).x
    assert is_movable(prompt) == can_move
