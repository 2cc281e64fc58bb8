"""Directions by robust PCA, as in the paper, beside those by the energy cut-off, which is our default.

Both search the same three images of three digits in one VAE. Each is set beside random directions of the same length.
"""

import time

from _timing import record

from dnntest import load_subject, load_suite
from dnntest.models import latent_model
from dnntest.perception import find_directions, locality, random_directions
from dnntest.repair import rasr

DIGITS = [1, 3, 8]


def main() -> None:
    vae = latent_model("vae", epochs=6)
    lenet = load_subject("dnntest:lenet5")
    digits = load_suite("digits")
    digits = vae.embed(digits[sum(digits.y == digit for digit in DIGITS).bool()].sample(150))
    seconds = {}
    for method in ("energy", "robust"):
        started = time.process_time()
        found = find_directions(vae, condition=DIGITS, images=3, method=method)
        seconds[method] = time.process_time() - started
        for kind, directions in {method: found, "random": random_directions(found)}.items():
            local = locality(directions, digits).query("area < 1")
            rates = rasr(lenet, digits, directions, inputs=30, mutations=2)["rasr"]
            print(
                f"{kind:>6}: {len(directions)} directions, {len(local)} local, with {local['inside'].mean():.2f} of "
                f"their change inside the region; {rates.mean():.1%} of mutants fail"
            )
    record("directions by robust PCA", "by the energy cut-off", seconds["robust"] / seconds["energy"])


if __name__ == "__main__":
    main()
