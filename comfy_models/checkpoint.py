"""Opens a single-file checkpoint. Only its header is read; each network loads when it is first used."""

from functools import partial

from comfy_models.device import Device
from comfy_models.families import FAMILIES
from comfy_models.model import Model
from comfy_models.network import Network, WeightFile
from comfy_models.text.encoder import TextEncoder
from comfy_models.vae import Vae, open_vae
from comfy_models.weights import ModelFileError, map_file, under

__all__ = ["WeightFile", "open_checkpoint"]
DENOISER_PREFIX = "model.diffusion_model."


def open_checkpoint(file: WeightFile, device: Device) -> tuple[Model, TextEncoder, Vae]:
    weights = map_file(file.path)
    if not (denoiser := under(weights, DENOISER_PREFIX)):
        raise ModelFileError(file.path, "it is not a checkpoint, since it holds no diffusion model.")
    if (family := next((family for family in FAMILIES if family.recognises(denoiser)), None)) is None:
        supported = " and ".join(family.name for family in FAMILIES)
        raise ModelFileError(file.path, f"its kind of model is not supported; {supported} text-to-image models are.")
    try:
        levels = family.levels(weights)
    except ValueError as error:
        raise ModelFileError(file.path, f"{error}.") from None
    network = Network(file, "diffusion model", "denoiser", partial(under, prefix=DENOISER_PREFIX), family.build)
    text_encoder = TextEncoder(family.towers(file), device)
    return Model(family, network, levels, device), text_encoder, open_vae(file, "first_stage_model.", device)
