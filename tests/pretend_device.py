"""A GPU for a machine that has none.

Every operation is computed on the CPU, but each tensor's memory is marked with the device that it would be on, and what
a real CUDA or MPS device refuses is refused. It says nothing of speed, of memory or of rounding.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch._dynamo  # it looks for a real GPU as it is imported
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
# These take a shape, a type or values from a tensor anywhere, and follow their first argument.
LENIENT = {"copy_", "expand_as", "view_as", "reshape_as", "backward", "__set__", "_has_compatible_shallow_copy_type"}


class DeviceError(Exception):
    """It is no RuntimeError, so that no fallback in the code under test can hide it."""


def memory(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def place(tensor):
    return getattr(memory(tensor), "place", CPU)


def among(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def numbered(device):
    device = torch.device(device)
    return device if device.type in ("cpu", "meta") else torch.device(device.type, device.index or 0)


class PretendDevice(TorchFunctionMode):
    """`layers` counts the convolutions and dense layers that ran on each device, and `refused` keeps every refusal."""

    def __init__(self):
        super().__init__()
        self.layers = Counter()
        self.refused = []

    def refuse(self, reason):
        self.refused.append(reason)
        raise DeviceError(reason)

    def put(self, value, device):
        for tensor in among(value):
            if device.type == "mps" and tensor.dtype == torch.float64:
                self.refuse("MPS has no float64")
            memory(tensor).place = device
        return value

    def moved(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            device = args[0] if args else name
            dtype = None
            layout = None
        elif args and isinstance(args[0], Tensor):
            device = place(args[0])
            dtype = args[0].dtype
            layout = None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if (device := numbered(device or place(tensor))).type == "meta":
            return tensor.to(device)
        options = {"copy": copy or device != place(tensor), "memory_format": layout or torch.preserve_format}
        return self.put(tensor.to(dtype or tensor.dtype, **options), device)

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cpu", "is_cuda", "is_mps") and not tensor.is_meta:
            return place(tensor) if name == "device" else name == f"is_{place(tensor).type}"
        return self.put(getter(tensor), place(tensor)) if name in ("grad", "_grad") else getter(tensor)

    def home(self, name, args, given):
        """Where an operation on the `given` tensors would run."""
        if not given:
            return CPU
        if name in LENIENT or name in PACKING or name.startswith("new_") or name.endswith("_like"):
            if name in PACKING and place(given[1]) != CPU:
                self.refuse("the lengths of a packed sequence must be on the CPU")
            return place(given[0])
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(tensor.ndim and place(tensor) not in (CPU, place(args[0])) for tensor in among(index)):
                self.refuse("an index must be on the CPU or with its tensor")
            gathered = any(isinstance(part, list) or getattr(part, "ndim", 0) for part in index)
            if gathered and any(tensor.ndim and place(tensor) != place(args[0]) for tensor in among(args[2:])):
                self.refuse("values that are put by an index must be with their tensor")
            return place(args[0])
        given = [tensor for tensor in given if name not in RECURRENT or tensor.is_floating_point()]
        places = {
            place(tensor) for tensor in given if tensor.ndim or place(tensor) != CPU
        }  # a number on the CPU goes with any
        if len(places) > 1:
            self.refuse(f"{name} was given tensors on {' and '.join(sorted(map(str, places)))}")
        return next(iter(places), CPU)

    def check(self, name, args, kwargs, device):
        if name in ("numpy", "__array__"):
            self.refuse(f"NumPy cannot read a tensor on {device}")
        if kwargs.get("generator") is not None:
            self.refuse(f"a generator on the CPU cannot draw on {device}")
        for group in zip(*args[:2], strict=True) if name.startswith("_fused_") else ():
            if (
                len({tuple(s for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1) for tensor in group})
                > 1
            ):
                self.refuse("a fused optimiser needs each gradient laid out as its weight")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.moved(name, *args, **kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name == "grad":
            found = func(*args, **kwargs)
            return tuple(self.put(tensor, place(x)) for tensor, x in zip(found, among(args[1]), strict=True))
        given = among([args, kwargs])
        device = self.home(name, args, given)
        if kwargs.get("device") is not None and (asked := numbered(kwargs["device"])).type != "meta":
            if name in ("as_tensor", "asarray") and given and device != asked:
                args = (args[0].clone(), *args[1:])
            device = asked
            kwargs["device"] = CPU
        if device == CPU:
            return func(*args, **kwargs)
        self.check(name, args, kwargs, device)
        result = func(*args, **kwargs)
        old = {id(memory(tensor)) for tensor in given}
        made = among(result)[:1] if name in PACKING else among(result)
        self.put([tensor for tensor in made if id(memory(tensor)) not in old], device)
        self.layers[str(device)] += name in ("conv2d", "linear")
        if name in RECURRENT and device.type == "cuda" and torch.backends.cudnn.enabled and made[0].requires_grad:
            training = args[6 if among(args[1])[0].is_floating_point() else 7]
            for tensor in made if not training else ():
                tensor.register_hook(lambda _: self.refuse("cuDNN differentiates an RNN in training mode only"))
        return result


@contextmanager
def pretending():
    """Inside the block there are two CUDA devices and an MPS one."""
    answers = {"is_available": True, "device_count": 2, "get_device_name": "a pretend GPU", "current_device": 0}
    answers |= dict.fromkeys(["synchronize", "empty_cache", "is_current_stream_capturing"])
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer))
        stack.enter_context(patch.object(torch.cuda, "get_rng_state", lambda *args: torch.get_rng_state()))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *args, **kwargs: None))
        stack.enter_context(patch.object(torch.nn.RNNBase, "flatten_parameters", lambda self: None))
        yield stack.enter_context(PretendDevice())
