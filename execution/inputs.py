"""Dynamic inputs: flat dotted names in a prompt, nested dicts in a call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from execution.links import read_value
from execution.spec import Input


def is_dynamic(declared: Mapping[str, Input]) -> bool:
    return any(item.branches is not None or item.growth for item in declared.values())


def flatten(declared: Mapping[str, Input], given: Mapping[str, Any], prefix: str = "") -> Mapping[str, Input]:
    """Every input that the node has with the choices in `given`, by dotted name and in order."""
    if not prefix and not is_dynamic(declared):
        return declared
    flat: dict[str, Input] = {}
    for short_name, item in declared.items():
        name = prefix + short_name
        if growth := item.growth:
            for index, slot in enumerate(growth.names):
                required = item.required and growth.item.required and index < growth.minimum
                if required or f"{name}.{slot}" in given:
                    flat[f"{name}.{slot}"] = replace(growth.item, required=required)
            continue
        flat[name] = item
        choice = read_value(given.get(name))
        if item.branches and isinstance(choice, str) and choice in item.branches:
            flat |= flatten(item.branches[choice], given, f"{name}.")
    return flat


def regroup(declared: Mapping[str, Input], flat: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted name as a node's arguments. A choice stands in its group under the group's own name."""
    grouped: dict[str, Any] = {}
    for short_name, item in declared.items():
        name = prefix + short_name
        if item.growth:
            grouped[short_name] = {s: flat[f"{name}.{s}"] for s in item.growth.names if f"{name}.{s}" in flat}
        elif name in flat and item.branches is not None:
            # A node that takes whole lists gets its choice in one too.
            choice = next(iter(flat[name]), None) if isinstance(flat[name], list) else flat[name]
            branch = item.branches.get(choice, {}) if isinstance(choice, str) else {}
            grouped[short_name] = {short_name: flat[name], **regroup(branch, flat, f"{name}.")}
        elif name in flat:
            grouped[short_name] = flat[name]
    return grouped
