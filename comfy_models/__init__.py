"""Turns weights and tensors into tensors. Knows nothing of graphs.

Submodules load when first named, as in `comfy_models.pixels`, so importing this package does not import torch.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from comfy_models import checkpoint, device, latents, pixels, sampling

    __all__ = ["checkpoint", "device", "latents", "pixels", "sampling"]
else:

    def __getattr__(name: str) -> ModuleType:
        if name.startswith("_"):
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")
