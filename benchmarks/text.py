"""DistilBERT's sentiment model: its answers beside the transformers pipeline's, and our rates beside CheckList's.

CheckList's rule is used: the label changes, and its probability moves by over 0.1, with a third of the range neutral.
Needs sst2 and imdb in DNNTEST_DATA.
"""

import os
import re
from pathlib import Path

import torch
import transformers
from _timing import record

from dnntest import Subject, Suite, load_subject, load_suite, text
from dnntest.data import load_texts
from dnntest.stats import wilson

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ONE = 1e-4  # an extent that makes one edit
PUBLISHED = {  # per cent of 500 airline tweets, in the tutorial of marcotcr/checklist
    "one swap of letters": (6.6, [(text.SwappedLetters(), ONE)]),
    "two swaps": (11.6, [(text.SwappedLetters(), ONE)] * 2),
    "punctuation": (5.4, [(text.Punctuation(), ONE)]),
    "contractions": (3.4, [(text.Contractions(), 1)]),
    "a link or handle": (15.4, [(text.Links(), ONE)]),
    "names": (5.1, [(text.Names(), 1)]),
    "places": (8.6, [(text.Places(), 1)]),
    "numbers": (3.0, [(text.Numbers(), 1)]),
}


def imdb_sentences() -> Suite:
    """One sentence of 6 to 30 words from each test review."""
    split = (re.split(r"(?<=[.!?])\s+|<br />", review) for review in load_texts("imdb")["text"])
    fitting = [[sentence for sentence in sentences if 6 <= len(sentence.split()) <= 30] for sentences in split]
    return Suite([candidates[i % len(candidates)] for i, candidates in enumerate(fitting) if candidates])


def failures(subject: Subject, sentences: Suite, steps: list) -> torch.Tensor:
    made = sentences
    for change, extent in steps:
        made = change(made, extent)
    changed = [item for item, a, b in zip(sentences.ids, sentences.texts, made.texts, strict=True) if a != b]
    rows = sentences.provenance.index.isin(sentences[changed].sample(500).ids)
    before, after = (subject.outputs(texts[rows]).softmax(1)[:, 1] for texts in (sentences, made))
    return ((3 * before).floor().clamp_max(2) != (3 * after).floor().clamp_max(2)) & ((before - after).abs() > 0.1)


def main() -> None:
    subject = load_subject(f"hf:{MODEL}")
    sst2 = load_suite(Path(os.environ["DNNTEST_DATA"], "sst2/dev.tsv"), subject)
    theirs = [answer["label"] for answer in transformers.pipeline("text-classification", MODEL)(sst2.texts)]
    ours = subject.predict(sst2)
    unlike = sum(subject.classes[i] != label for i, label in zip(ours, theirs, strict=True))
    right = (ours == sst2.y).float().mean()
    record(f"SST-2 sentences of {len(sst2)} answered otherwise (accuracy {right:.2%})", "the pipeline", unlike)
    sentences = imdb_sentences()
    for name, (published, steps) in PUBLISHED.items():
        rate = wilson(int((failed := failures(subject, sentences, steps)).sum()), len(failed))
        work = f"{name}, on {len(failed)} IMDB sentences ({rate.low:.1%} to {rate.high:.1%})"
        record(work, f"CheckList's {published}%", 100 * rate.value, unit="%")


if __name__ == "__main__":
    main()
