"""The Jacobian of the small VAE's image beside row-by-row autograd. The target is 20 times faster."""

import torch
from _timing import compare

from dnntest.models import latent_model
from dnntest.perception import jacobian


def main() -> None:
    model = latent_model("vae")
    extras = {name: value.to(model.device) for name, value in model.sample(1).extras.items()}
    z = extras["latent"]
    condition = extras["condition"]
    for layer, zero in {"hidden": extras["offset:hidden"], "latent": torch.zeros_like(z)}.items():

        def row_by_row(layer: str = layer, zero: torch.Tensor = zero) -> torch.Tensor:
            offset = zero.clone().requires_grad_()
            pixels = model.decode(z, condition, offsets={layer: offset}).flatten()
            return torch.cat([torch.autograd.grad(pixel, offset, retain_graph=True)[0] for pixel in pixels]).cpu()

        def with_dnntest(layer: str = layer) -> torch.Tensor:
            return jacobian(model, z, condition, layer=layer).flatten(0, 2)

        ours = with_dnntest()
        theirs = row_by_row()
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
        works = {"row-by-row autograd": row_by_row, "the small VAE's Jacobian": with_dnntest}
        compare(works, 5, f"for its {layer} layer", 1 / 20)


if __name__ == "__main__":
    main()
