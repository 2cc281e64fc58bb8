"""Are wrong labels found, as people really make them? And are sound data sets left alone?

The method was designed on other models, among them ResNet-56 on the same CIFAR-10 images, and on seeds under 100.
One of its three tests was added after seeing the seeds from 1,000, so those here are later ones.
Its F1 is that of the finding, so it is 0 whenever no finding is made. cleanlab gets the same scores.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from _timing import record
from cleanlab.filter import find_label_issues
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.core.seeding import seeded
from dnntest.data.loading import load_texts
from dnntest.diagnosis import check_labels
from dnntest.diagnosis.labels import doubtful_by_margin
from dnntest.models import train_classifier
from dnntest.models._lenet import lenet
from dnntest.transforms import Noise, Rotation

SEEDS = range(2000, 2020)
# Airplane and ship, automobile and truck, cat and dog, deer and horse; bird to airplane, and frog to cat.
LIKE_CLASS = np.array([8, 9, 0, 5, 7, 3, 3, 4, 0, 1])
Scored = tuple[np.ndarray, np.ndarray]  # logits and labels


def scored(subject: Subject, suite: Suite) -> Scored:
    with subject.evaluating(), torch.no_grad():
        outputs = torch.cat([subject(batch) for batch in suite.batches(100)])
    return subject.task.logits(outputs).numpy(), subject.labels(suite).numpy()


def spoilt(logits: np.ndarray, labels: np.ndarray, how: str, count: int, seed: int) -> np.ndarray:
    draws = np.random.default_rng(seed)
    rivals = np.where(np.eye(10, dtype=bool)[labels], -np.inf, logits)
    wrong_labels = {
        "at random": (labels + draws.integers(1, 10, len(labels))) % 10,
        "to a like class": LIKE_CLASS[labels],
        "to the class that each most resembles": rivals.argmax(1),
        "from cat to dog": np.where(labels == 3, 5, labels),
    }[how]
    chosen = draws.choice(np.flatnonzero(wrong_labels != labels), count, replace=False)
    return np.where(np.isin(np.arange(len(labels)), chosen), wrong_labels, labels)


def by_dnntest(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(labels)), check_labels(logits, labels).probably_wrong.index)


def by_ranking(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    "The labels whose doubt is over a half, whether or not there is a finding."
    return np.isin(np.arange(len(labels)), check_labels(logits, labels).ranking.query("doubt > 0.5").index)


def by_cleanlab(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return find_label_issues(labels, softmax(logits.astype(float), axis=1), n_jobs=1)


def by_margin(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    "The simpler rule that a detector's objects get, since they have no score for every class."
    is_label = np.eye(logits.shape[1], dtype=bool)[labels]
    margins = logits[is_label] - np.where(is_label, -np.inf, logits).max(1)
    found = doubtful_by_margin(pd.DataFrame({"label": labels, "predicted": logits.argmax(1), "margin": margins}))
    return np.isin(np.arange(len(labels)), [] if found is None else found.index)


def trained(suite: Suite, size: int, epochs: int, seed: int) -> Subject:
    with seeded(seed):
        subject = Subject(lenet(size), classes=suite.classes, output="logits")
    train_classifier(subject, suite, epochs=epochs, learning_rate=0.02, seed=seed)
    return subject


def sound_models() -> Iterator[Scored]:
    "Strong models and weak ones, some on inputs unlike those that they learnt from, with the labels as published."
    digits = load_suite("mnist")[6000:]
    clothes = load_suite("fashion-mnist").sample(10_000, seed=SEEDS[0])
    for name in ("lenet4", "lenet5", "deepmutation"):
        yield scored(load_subject(f"published:{name}"), digits)
    for seed in SEEDS[:4]:
        weak = trained(load_suite("digits", split="train").sample(2000, seed=seed), 1, 3, seed)
        yield scored(weak, digits)
    yield scored(weak, Rotation()(digits, 15))
    yield scored(weak, Noise()(digits, 0.2))
    yield scored(trained(clothes[:6000], 5, 5, SEEDS[0]), clothes[6000:])
    pixels = clothes.x.flatten(1).numpy()
    labels = clothes.y.numpy()
    for model in (LogisticRegression(max_iter=100), RandomForestClassifier(50, random_state=0)):
        shares = model.fit(pixels[:4000], labels[:4000]).predict_proba(pixels[6000:])
        yield np.log(shares.clip(1e-38)), labels[6000:]
    train, test = (load_texts("imdb", split=split).sample(4000, random_state=SEEDS[0]) for split in ("train", "test"))
    for model in (LogisticRegression(C=10), MultinomialNB()):
        pipeline = make_pipeline(TfidfVectorizer(), model).fit(train["text"], train["label"])
        yield pipeline.predict_log_proba(test["text"]), test["label"].to_numpy()


def sound_sets(models: list[Scored]) -> Iterator[Scored]:
    "For each model, its inputs divided into sets of 200, then of 500, then of 2,000."
    for logits, labels in models:
        order = np.random.default_rng(SEEDS[0]).permutation(len(labels))
        for size in (200, 500, 2000):
            for rows in order.reshape(-1, size):
                yield logits[rows], labels[rows]


def main() -> None:
    resnet = load_subject("published:resnet20")
    logits, labels = scored(resnet, load_suite("cifar10", resnet).sample(2000))
    plans = [("at random", 100), ("to a like class", 100), ("at random", 20)]
    plans += [("to the class that each most resembles", 100), ("from cat to dog", 100), ("to a like class", 20)]
    for how, count in plans:
        planted = [spoilt(logits, labels, how, count, seed) for seed in SEEDS]
        ours, ranking, cleanlab, margin = (
            np.array([f1_score(given != labels, method(logits, given)) for given in planted])
            for method in (by_dnntest, by_ranking, by_cleanlab, by_margin)
        )
        work = f"F1 for {count} of 2,000 CIFAR-10 labels moved {how}, with ResNet-20"
        work += f" (a finding in {(ours > 0).sum()} of 20; the ranking alone scores {ranking.mean():.2f})"
        record(work, f"cleanlab {cleanlab.mean():.2f}; the margin alone {margin.mean():.2f}", ours.mean())

    sets = list(sound_sets([(logits, labels), *sound_models()]))
    ours, cleanlab, margin = (
        sum(method(*sound).any() for sound in sets) for method in (by_dnntest, by_cleanlab, by_margin)
    )
    work = f"of {len(sets)} sets with nothing planted, those said to have wrong labels"
    record(work, f"cleanlab lists some in {cleanlab}; the margin alone {margin}", ours, margin)


if __name__ == "__main__":
    main()
