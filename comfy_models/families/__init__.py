"""The model families. A new one is a module here and a row in this table."""

from comfy_models.families.sd15 import SD15
from comfy_models.families.sdxl import SDXL

FAMILIES = (SD15, SDXL)
