"""Our option likelihoods, accuracy and speed, beside lm-evaluation-harness's on the same models and questions.

The peer is not among the development tools, since it is large: `pip install 'lm_eval[hf]'`.
"""

from dataclasses import replace
from importlib.metadata import version

import torch
from _timing import compare, record
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from dnntest import Suite, load_subject
from dnntest.prompts import sample_facts

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
COUNT = 16
ROUNDS = 3


def suites() -> dict[str, Suite]:
    """Options that are one token each, which the harness also scores in one pass; and options of several tokens."""
    lettered = sample_facts(COUNT)
    in_words = [
        replace(
            prompt,
            template=prompt.template.replace("{options}\n", ""),
            options=[f"It is {option}." for option in prompt.options],
        )
        for prompt in lettered.x
    ]
    return {"letters": lettered, "phrases": Suite(in_words, [f"It is {answer}." for answer in lettered.y])}


def measure(name: str, kind: str, suite: Suite) -> None:
    subject = load_subject(f"hf:{name}", device="cpu")
    harness = HFLM(name, device="cpu", dtype="float32", batch_size=16)
    prompts = suite.modality.collate(suite.x, subject.preprocessing)
    requests = [
        Instance("loglikelihood", {}, (str(prompt), continuation), number)
        for prompt in prompts
        for number, continuation in enumerate(prompt.continuations)
    ]
    likelihoods = {}

    def with_harness() -> None:
        scored = harness.loglikelihood(requests, disable_tqdm=True)
        likelihoods["theirs"] = torch.tensor([likelihood for likelihood, _ in scored]).view(len(suite), -1)

    def with_dnntest() -> None:
        likelihoods["ours"] = torch.stack([reply.likelihoods for reply in subject.outputs(suite)])

    peer = f"lm-evaluation-harness {version('lm_eval')}"
    about = f"of {COUNT} questions with {name.partition('/')[2]}"
    compare({peer: with_harness, f"scoring three {kind} for each": with_dnntest}, ROUNDS, about, 1)
    right = torch.tensor([list(prompt.options).index(answer) for prompt, answer in zip(suite.x, suite.y, strict=True)])
    ours, theirs = (int((likelihoods[side].argmax(1) == right).sum()) for side in ("ours", "theirs"))
    gap = float((likelihoods["ours"] - likelihoods["theirs"]).abs().max())
    work = f"the largest gap between those log-likelihoods (we get {ours} right)"
    record(work, f"it gets {theirs} right", gap, 0.001)


if __name__ == "__main__":
    for model in MODELS:
        for options, questions in suites().items():
            measure(model, options, questions)
