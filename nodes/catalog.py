"""The built-in nodes: every NodeSpec in these modules."""

from execution.registry import Registry
from execution.spec import NodeSpec
from nodes import conditioning, files, image, latent, loaders, logic, mask, primitives, sampling, text

MODULES = (loaders, conditioning, sampling, latent, files, image, mask, primitives, text, logic)


def built_in_registry() -> Registry:
    return Registry(value for module in MODULES for value in vars(module).values() if isinstance(value, NodeSpec))
