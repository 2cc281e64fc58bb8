"""Language models, as a user meets them: files of questions, audits, comparisons and endpoints."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.audit import audit, compare
from dnntest.cli import _app
from dnntest.core.errors import DnntestError
from dnntest.models import from_endpoint, from_huggingface
from dnntest.prompts import OptionOrder, Prompt, sample_facts, sample_sums, simulated_model

QUESTIONS = [
    ("Which is a gas, in air?", ["iron", "neon", "tin"], 1),
    ("Où est Zürich?", ["Suisse", "Pérou", "Mali"], 0),
]
LAYOUTS = {
    "hub.jsonl": lambda question, options, right: {"question": question, "choices": options, "answer": right},
    "arc.jsonl": lambda question, options, right: {
        "question": {
            "stem": question,
            "choices": [{"text": text, "label": "ABC"[i]} for i, text in enumerate(options)],
        },
        "answerKey": "ABC"[right],
    },
    "medqa.jsonl": lambda question, options, right: {
        "question": question,
        "options": dict(zip("ABC", options, strict=True)),
        "answer": options[right],
        "answer_idx": "ABC"[right],
    },
    "sheet.csv": lambda question, options, right: {
        "Question": question,
        **dict(zip("ABC", options, strict=True)),
        "Answer": "ABC"[right],
    },
    "lists.csv": lambda question, options, right: {"question": question, "choices": options, "answer": options[right]},
    "list.json": lambda question, options, right: {"question": question, "options": options, "answer": "abc"[right]},
}
MODELS = """
from dnntest.prompts import simulated_model

def sound():
    return simulated_model(knows=0.9)

def fussy():
    return simulated_model(knows=0.5, thrown_by_separator=0.5, says_a=0.5)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def write_sums(count):
    sums = sample_sums(count)
    rows = [
        {"question": prompt.fields["question"], "choices": prompt.options, "answer": answer, "topic": "sums"}
        for prompt, answer in zip(sums.x, sums.y, strict=True)
    ]
    Path("sums.jsonl").write_text("\n".join(map(json.dumps, rows)))


def command(line):
    return CliRunner().invoke(_app, line.split())


def flaws(report):
    return [finding.title for finding in report.findings if finding.is_flaw]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_published_layout_gives_the_same_prompts(name, encoding):
    rows = pd.DataFrame([LAYOUTS[name](*question) for question in QUESTIONS])
    is_csv = name.endswith(".csv")
    text = rows.to_csv(index=False) if is_csv else rows.to_json(orient="records", lines=name.endswith(".jsonl"))
    Path(name).write_text(text, encoding, newline="\r\n")
    suite = load_suite(name, Subject(lambda prompts: prompts, task="generation"))
    assert suite.y == ["neon", "Suisse"]
    assert str(suite.x[1]) == "Question: Où est Zürich?\nA. Suisse\nB. Pérou\nC. Mali\nAnswer:"


def test_a_model_that_is_steady_but_samples_gets_a_clean_audit():
    model = simulated_model(slips=0.3)
    report = audit(model, sample_sums(150), tests=1000)
    assert report.tests["failed"].mean() > 0.15  # which is all noise
    assert flaws(report) == []
    assert report.failure_rate.low == 0
    report.check(0.15)


def test_a_reply_that_cannot_be_parsed_is_never_a_wrong_answer():
    knows_all = simulated_model(knows=1).model

    def refuses_brackets(prompts):
        return ["I cannot say." if "(A)" in prompt else knows_all([prompt])[0] for prompt in prompts]

    report = audit(Subject(refuses_brackets, task="generation"), sample_sums(60), tests=500)
    assert not report.tests["failed"].any()
    assert flaws(report) == ["Some formats get replies that cannot be parsed"]
    assert "count neither as right nor as wrong" in str(report)
    assert "In 1 more, no answer could be parsed." in str(report)


def test_noise_alone_neither_fails_nor_passes_a_limit_on_agreement():
    options = {"min_agreement": 0.9, "tests": 5, "transformations": [OptionOrder()]}
    noisy = simulated_model(knows=1, slips=0.3)
    again = compare(noisy, noisy, sample_sums(80), **options)
    assert again.agreement.high < 0.9 and again.outcome == "undecided" and "include its noise" in again.summary
    contrary = Subject(lambda prompts: ["A"] * len(prompts), task="generation")
    checks = compare(noisy, contrary, sample_sums(80), **options).checks()
    assert [check.outcome for check in checks if check.name == "clean answers"] == ["failed"]


def test_an_audit_refuses_free_text():
    essayist = Subject(lambda prompts: ["It was a close game, and long. " * 9] * len(prompts), task="generation")
    with pytest.raises(DnntestError, match="Long free text is out of scope"):
        audit(essayist, sample_facts(20, options=False), tests=50)


def test_the_commands_lead_with_formats_and_letters():
    write_sums(100)
    Path("m.py").write_text(MODELS)
    audited = command("audit m.py:fussy sums.jsonl --tests 400 --out audit")
    assert audited.exit_code == 0, audited.output
    page = Path("audit/report.html").read_text()
    assert page.index("depends on the prompt") < page.index("prefers the letter A") < page.index("What was looked for")
    failures = Suite.load("audit/failures.suite")
    assert len(failures) and all(
        answer in prompt.options for prompt, answer in zip(failures.x, failures.y, strict=True)
    )

    compared = command("compare m.py:fussy m.py:sound sums.jsonl --tests 100 --out compared")
    assert compared.exit_code in (0, 3), compared.output
    assert "than the format alone moves them" in Path("compared/report.html").read_text()


def test_a_pair_classifier_answers_as_transformers_does():
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "man", "dog", "sleeps", "runs"]
    tokenizer = BertTokenizerFast(vocab={word: number for number, word in enumerate(words)})
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    network = BertForSequenceClassification(BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes)).eval()
    pairs = [("A man sleeps", "A man runs"), ("A dog", "A man [SEP] runs a dog runs"), ("", "sleeps")]
    expected = torch.cat([network(**tokenizer([pair], return_tensors="pt")).logits for pair in pairs])
    subject = from_huggingface(network, tokenizer)
    torch.testing.assert_close(subject.outputs(Suite(pairs)), expected)

    many = Suite([(f"A man sleeps {'a ' * number}", "A dog runs") for number in range(20)])
    assert set(audit(subject, many, tests=60).tests["property"]) >= {"keyboard slips in first", "spacing in second"}


@pytest.fixture
def chat_server(monkeypatch):
    """A server on loopback that answers as the simulated model does. It lists the prompts that it got."""
    model = simulated_model().model
    prompts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            [message] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            prompts.append(message["content"])
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            [reply] = model([message["content"]])
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield prompts
        server.shutdown()


def test_an_audit_of_an_endpoint_keeps_to_its_cap_and_stores_no_key(chat_server, monkeypatch):
    write_sums(100)
    monkeypatch.setenv("OPENAI_API_KEY", "a-made-up-key")
    monkeypatch.setenv("DNNTEST_MAX_REQUESTS", "400")
    done = command("audit openai:chat sums.jsonl --out audit")
    assert done.exit_code == 0, done.output
    assert 300 < len(chat_server) <= 400
    assert "cap on requests" in done.output and "has had its cap" not in done.output
    stored = [path for folder in (Path("audit"), Path(os.environ["DNNTEST_CACHE"])) for path in folder.rglob("*")]
    assert not any(b"a-made-up-key" in path.read_bytes() for path in stored if path.is_file())
    assert not [path for path in stored if path.suffix == ".sqlite"]


@pytest.mark.full
def test_a_real_server_says_what_the_model_says_here(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    suite = Suite(
        [Prompt("What is the capital of {land}? Reply in one word.", {"land": land}) for land in ("France", "Japan")]
    )
    here = [reply.text for reply in load_subject(f"hf:{name}").outputs(suite)]
    assert "Paris" in here[0]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", name, "--dtype", "float32", "--device", "cpu"]
    with subprocess.Popen([*serve, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            served = from_endpoint(name, base_url=f"http://127.0.0.1:{port}/v1", at_once=1, max_tokens=48)
            assert [reply.text.strip().partition("\n")[0] for reply in served.outputs(suite)] == here
        finally:
            server.terminate()


@pytest.mark.full
def test_a_question_answerer_finds_the_facts():
    facts = sample_facts(12, options=False)
    rows = [{**prompt.fields, "answers": {"text": [answer]}} for prompt, answer in zip(facts.x, facts.y, strict=True)]
    Path("squad.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = "hf:distilbert/distilbert-base-cased-distilled-squad"
    done = command(f"audit {model} squad.jsonl --tests 12 --out audit")
    assert done.exit_code == 0, done.output
    assert json.loads(Path("audit/report.json").read_text())["clean_accuracy"] > 0.7


def test_a_system_prompt_that_every_row_shares_is_asked_about():
    rows = [{"system": "Reply in French.", "prompt": f"Is {n} over 5?", "answer": "oui"} for n in range(6, 12)]
    Path("french.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(DnntestError, match="may be meant to read 'system'"):
        load_suite("french.jsonl", Subject(lambda x: x, task="generation"))
