"""What the channels-last layout gains on ResNet-18, and what folding its batch norms would add."""

import copy
from functools import partial

import timm
import torch
from _timing import compare
from torch.fx.experimental.optimization import fuse


@torch.no_grad()
def main() -> None:
    plain = timm.create_model("resnet18").eval()
    x = torch.rand(8, 3, 224, 224)
    ours, folded = (net.to(memory_format=torch.channels_last) for net in (copy.deepcopy(plain), fuse(plain)))
    torch.testing.assert_close(folded(x), plain(x), atol=1e-3, rtol=0)
    about = "for a forward pass of ResNet-18"
    compare({"PyTorch's default": partial(plain, x), "channels-last, as used here,": partial(ours, x)}, 15, about)
    compare(
        {"channels-last alone": partial(ours, x), "folded batch norms, not used here,": partial(folded, x)}, 15, about
    )


if __name__ == "__main__":
    main()
