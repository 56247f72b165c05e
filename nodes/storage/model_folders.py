"""Where model files are, by kind."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from nodes.storage.paths import BadPath, confine, walk

WEIGHT_SUFFIXES = frozenset({".bin", ".ckpt", ".pkl", ".pt", ".pt2", ".pth", ".safetensors", ".sft"})
KINDS = (
    *("checkpoints", "configs", "loras", "vae", "text_encoders", "diffusion_models", "clip_vision", "style_models"),
    *("embeddings", "diffusers", "vae_approx", "controlnet", "gligen", "upscale_models", "latent_upscale_models"),
    *("hypernetworks", "photomaker", "classifiers", "model_patches", "audio_encoders", "background_removal"),
    *("frame_interpolation", "geometry_estimation", "optical_flow", "detection"),
)
FOLDER_NAMES = {
    "text_encoders": ("text_encoders", "clip"),
    "diffusion_models": ("unet", "diffusion_models"),
    "controlnet": ("controlnet", "t2i_adapter"),
}
OLD_KINDS = {"unet": "diffusion_models", "clip": "text_encoders"}
SAVED_KINDS = ("checkpoints", "clip", "vae", "diffusion_models", "loras")  # Also looked for in the output folder.


@dataclass
class Shelf:
    folders: list[Path]
    suffixes: frozenset[str]  # Empty allows any.


class Section(BaseModel):
    """One section of a model paths file. Its other keys are kinds, each with one folder a line."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, str | list[str] | None]

    base_path: str | None = None
    is_default: bool = False


class ModelFolders:
    def __init__(self, models: Path, output: Path) -> None:
        self.shelves = {
            kind: Shelf([models / name for name in FOLDER_NAMES.get(kind, [kind])], WEIGHT_SUFFIXES) for kind in KINDS
        }
        self.shelves["configs"].suffixes = frozenset({".yaml"})
        for kind in SAVED_KINDS:
            self.add(kind, output / kind)

    def add(self, kind: str, folder: Path, first: bool = False) -> None:
        folders = self.shelves.setdefault(OLD_KINDS.get(kind, kind), Shelf([], frozenset())).folders
        if first and folder in folders:
            folders.remove(folder)
        if folder not in folders:
            folders.insert(0 if first else len(folders), folder)

    def add_from_file(self, config: Path) -> None:
        """Read an `extra_model_paths.yaml`. Relative paths start at the file."""
        for section in read_sections(config):
            base = config.parent / Path(os.path.expandvars(section.base_path or "")).expanduser()
            for kind, value in (section.model_extra or {}).items():
                for line in filter(None, map(str.strip, value.splitlines() if isinstance(value, str) else value or ())):
                    self.add(
                        kind, Path(os.path.normpath((base / Path(line).expanduser()).absolute())), section.is_default
                    )

    def files(self, kind: str) -> list[tuple[int, str]]:
        """Each file's relative name, after the index of the folder that holds it."""
        shelf = self.shelves[kind]
        return [
            (index, name)
            for index, folder in enumerate(shelf.folders)
            for name, entry in walk(folder)
            if (not shelf.suffixes or name[name.rfind(".") :].lower() in shelf.suffixes) and entry.is_file()
        ]

    def names(self, kind: str) -> list[str]:
        return sorted({name for _, name in self.files(kind)})

    def find(self, kind: str, name: str) -> Path | None:
        try:
            paths = [confine(folder, name) for folder in self.shelves[kind].folders]
        except BadPath:
            return None
        return next((path for path in paths if path.is_file()), None)

    def require(self, kind: str, name: str) -> Path:
        if (path := self.find(kind, name)) is None:
            raise FileNotFoundError(f"There is no {name!r} in the {kind} folders.")
        return path


def read_sections(config: Path) -> list[Section]:
    try:
        sections = TypeAdapter(dict[str | int, Section | None]).validate_python(
            yaml.safe_load(config.read_bytes()) or {}
        )
    except ValidationError as error:
        mistake = error.errors()[0]
        raise ValueError(
            f"{config}: {'.'.join(map(str, mistake['loc'][:2])) or 'top level'}: {mistake['msg']}"
        ) from None
    except yaml.YAMLError as error:
        raise ValueError(f"{config} is not valid YAML: {error}") from None
    return [section for section in sections.values() if section]
