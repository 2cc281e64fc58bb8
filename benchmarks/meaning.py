"""The share of each kind of change that the validator of texts sets aside, on SST-2 sentences that it never saw.

The control is the encoder's cosine alone, with its threshold set in the same way. A reversal that is "left out" was
not among those that the validator learnt from. Needs sst2 in DNNTEST_DATA.
"""

import os
from pathlib import Path

import torch
from _timing import record

from dnntest import Suite, load_suite
from dnntest.text import Scorn, text_transformations
from dnntest.validity import MeaningValidator
from dnntest.validity.meaning import _pairs
from dnntest.validity.reversals import Antonyms, Negation


def main() -> None:
    sentences = load_suite(Path(os.environ["DNNTEST_DATA"], "sst2/dev.tsv"))
    train = sentences[-400:]
    test = sentences[:-400]
    encode = MeaningValidator().encoder
    known = {}

    def vectors(texts: list[str]) -> torch.Tensor:
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, encode(new), strict=True))
        return torch.stack([known[text] for text in texts])

    def cosine(before: list[str], after: list[str]) -> torch.Tensor:
        return torch.cosine_similarity(vectors(before), vectors(after))

    def fitted(*altering: object) -> MeaningValidator:
        (validator := MeaningValidator(encoder=vectors)).altering = list(altering)
        return validator.fit(train)

    both = fitted(Negation(), Antonyms())
    limit = cosine(*zip(*_pairs(train[::4], text_transformations(), 2, 0), strict=True)).quantile(0.05)
    cases = [(change.name, change, None, both) for change in text_transformations()]
    cases += [(change.name, change, 1e-4, both) for change in (Negation(), Antonyms())]
    cases += [("negation, left out", Negation(), 1e-4, fitted(Antonyms()))]
    cases += [("antonyms, left out", Antonyms(), 1e-4, fitted(Negation())), ("scorn, left out", Scorn(), None, both)]
    for name, change, extent, validator in cases:
        made: Suite = change(test, extent)
        if len(pairs := [(a, b) for a, b in zip(test.texts, made.texts, strict=True) if a != b][:200]) >= 10:
            before, after = zip(*pairs, strict=True)
            aside = (validator.compared(before, after) < validator.threshold).float().mean()
            control = f"the cosine's {(cosine(before, after) < limit).float().mean():.0%}"
            record(f"{name}, {len(pairs)} texts", control, 100 * float(aside), unit="%")


if __name__ == "__main__":
    main()
