"""The paper runs, and its claim could have come out otherwise."""

from pathlib import Path

import pandas as pd

from dnntest.studies.runner import run_paper


def test_the_claim_holds_and_neither_its_control_nor_its_rival_does(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    claim = pd.read_csv(run_paper("my-paper", out=tmp_path) / "claims.csv").iloc[0]
    assert claim["verdict"] == "reproduced" != claim["control_verdict"]
    assert claim["rival_verdict"] == "ruled out"
