"""The `device` setting and the seeding of the methods that run on torch.

torch takes seconds to import, so it is imported only when a function here needs it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator

if TYPE_CHECKING:
    import torch


def is_gpu_selected(device: str) -> bool:
    """Return whether a fit with this `device` setting uses a GPU, without initializing CUDA.

    A process that has initialized CUDA, as `torch.cuda.is_available` does, cannot fork a worker
    that uses it. `torch.cuda.device_count` asks the driver's management library instead.

    Parameters
    ----------
    device
        `auto`, `cpu` or `cuda`.

    Returns
    -------
    True if `device` is not `cpu` and a GPU is visible.
    """
    import torch

    return device != "cpu" and torch.cuda.device_count() > 0


def _validate_device(device: str) -> str:
    if device == "cuda" and not is_gpu_selected(device):
        raise ValueError("device is cuda, but torch finds no GPU: use auto or cpu")
    return device


Device = Annotated[Literal["auto", "cpu", "cuda"], AfterValidator(_validate_device)]


class DeviceMixin:
    """Derives `uses_gpu` from a method's `device` setting."""

    device: str

    @property
    def uses_gpu(self) -> bool:
        """Whether the harness must run this method's fits one at a time."""
        return is_gpu_selected(self.device)


@contextmanager
def use_device(device: str, seed: int) -> Iterator[torch.device]:
    """Resolve a `device` setting, enable gradients and seed torch, and restore both on exit.

    Parameters
    ----------
    device
        `cpu`, `cuda`, or `auto` for a GPU if torch can use one.
    seed
        The seed of torch's global generators, for the CPU and for the selected GPU.

    Yields
    ------
    The device on which to create tensors.
    """
    import torch

    on_gpu = device == "cuda" or (device == "auto" and torch.cuda.is_available())
    gpu_indices = [torch.cuda.current_device()] if on_gpu else []
    with torch.enable_grad(), torch.random.fork_rng(gpu_indices):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield torch.device("cuda" if on_gpu else "cpu")
