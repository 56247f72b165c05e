"""Nodes that open model files."""

from typing import Annotated

import comfy_models
from execution.declare import Choices, node
from nodes.storage.paths import stamp
from nodes.types import Clip, Model, UsesDevice, UsesModelFolders, Vae


def list_checkpoints(models: UsesModelFolders) -> list[str]:
    return models.names("checkpoints")


def stamp_checkpoint(ckpt_name: str, models: UsesModelFolders) -> object:
    return stamp(models.require("checkpoints", ckpt_name))


@node("CheckpointLoaderSimple", title="Load Checkpoint", category="model/loaders", fingerprint=stamp_checkpoint)
def load_checkpoint(
    ckpt_name: Annotated[str, Choices(list_checkpoints)], models: UsesModelFolders, device: UsesDevice
) -> tuple[Model, Clip, Vae]:
    """Opens a file that holds a diffusion model, its text encoder and its VAE."""
    path = models.require("checkpoints", ckpt_name)
    return comfy_models.checkpoint.open_checkpoint(comfy_models.checkpoint.WeightFile(path, stamp(path)), device)
