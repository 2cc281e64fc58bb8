"""Redraw the manual's picture of composites from the published table and the recorded replicates."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from dnntest.experiments.composite_relations import table2
from dnntest.studies.pools import pooled
from dnntest.studies.replicates import replicates_in

ROOT = Path(__file__).parents[1]


def main() -> None:
    [imagenette, *_], _ = pooled(replicates_in(ROOT / "data/reference/composite-relations"))
    panels = {
        "As published": pd.read_csv(ROOT / "data/published/composite-relations/table2.csv"),
        "Rerun: ResNet-50, 2,352 photos": table2(imagenette),
    }
    figure, axes = plt.subplots(1, 2, figsize=(7.5, 2.9), sharey=True, layout="constrained")
    for ax, (title, table) in zip(axes, panels.items(), strict=True):
        for slope, style, words in [(1, "-", "finds as much"), (0.5, "--", "finds half")]:
            ax.plot([0, 1], [0, slope], style, color="0.5", linewidth=1, zorder=0)
            ax.text(1.02, slope, words, fontsize=8, color="0.35", va="center")
        ax.scatter(table["fr_union"], table["fr_composite"], s=16, alpha=0.8)
        ax.set(title=title, xlabel="failure rate of two changes, tested apart")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("failure rate of both at once")
    figure.savefig(ROOT / "docs/composites.png", dpi=110)


if __name__ == "__main__":
    main()
