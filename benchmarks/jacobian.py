"""The Jacobian of the small VAE's image beside row-by-row autograd. The target is 20 times faster."""

import torch
from _timing import compare

from dnntest.core._devices import hardware
from dnntest.models import latent_model
from dnntest.perception import jacobian


def main() -> None:
    model = latent_model("vae")
    extras = {name: value.to(model.device) for name, value in model.sample(1).extras.items()}
    z, condition = extras["latent"], extras["condition"]
    for layer, zero in {"hidden": extras["offset:hidden"], "latent": torch.zeros_like(z)}.items():

        def row_by_row(layer: str = layer, zero: torch.Tensor = zero) -> torch.Tensor:
            offset = zero.clone().requires_grad_()
            pixels = model.decode(z, condition, offsets={layer: offset}).flatten()
            return torch.cat([torch.autograd.grad(pixel, offset, retain_graph=True)[0] for pixel in pixels]).cpu()

        def with_dnntest(layer: str = layer) -> torch.Tensor:
            return jacobian(model, z, condition, layer=layer).flatten(0, 2)

        ours, theirs = with_dnntest(), row_by_row()
        print(f"The Jacobian {tuple(ours.shape)} for the VAE's {layer!r}, on {hardware()}")
        compare({"dnntest": with_dnntest, "row by row": row_by_row}, 7)
        print(f"  largest difference: {(ours - theirs).abs().max():.1e}, in entries up to {theirs.abs().max():.2f}")


if __name__ == "__main__":
    main()
