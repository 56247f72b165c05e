"""Node specs in the form that the editor and API clients read."""

from collections.abc import Mapping, Sequence
from typing import Any

from execution.services import Services
from execution.spec import Function, Growth, Input, NodeSpec


def list_choices(item: Input, services: Services) -> Sequence[Any]:
    if isinstance(item.choices, Function):
        return item.choices.call(**services.arguments(item.choices))
    return item.choices or ()


def describe_input(item: Input, services: Services) -> list[Any]:
    options = dict(item.options)
    if item.branches is not None:
        options["options"] = [
            {"key": key, "inputs": describe_inputs(inputs, services)} for key, inputs in item.branches.items()
        ]
    elif item.growth:
        options["template"] = describe_growth(item.growth, services)
    elif item.choices is not None:
        choices = list(list_choices(item, services))
        # Choices have two spellings, and clients rely on the one that each input has always had.
        if "multiselect" not in options:
            return [choices, options]
        options["options"] = choices
    return [item.type, options]


def describe_growth(growth: Growth, services: Services) -> dict[str, Any]:
    slots = {"prefix": growth.prefix, "max": len(growth.names)} if growth.prefix else {"names": list(growth.names)}
    template = describe_inputs({growth.prefix or "value": growth.item}, services)
    return {"input": template, "min": growth.minimum, **slots}


def describe_inputs(inputs: Mapping[str, Input], services: Services) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {"required": {}}
    for name, item in inputs.items():
        groups.setdefault("required" if item.required else "optional", {})[name] = describe_input(item, services)
    return groups


def describe(spec: NodeSpec, services: Services) -> dict[str, Any]:
    inputs = describe_inputs(spec.inputs, services)
    if spec.execute.hidden:
        inputs["hidden"] = dict(spec.execute.hidden)
    match_groups = [output.match_group for output in spec.outputs]
    return {
        "input": inputs,
        "input_order": {group: list(members) for group, members in inputs.items()},
        "is_input_list": spec.whole_lists,
        "output": [output.type for output in spec.outputs],
        "output_is_list": [output.is_list for output in spec.outputs],
        "output_name": [output.name for output in spec.outputs],
        **({"output_matchtypes": match_groups} if any(match_groups) else {}),
        "name": spec.type,
        "display_name": spec.title,
        "description": spec.description,
        "python_module": "nodes",
        "category": spec.category,
        "output_node": spec.is_output,
        "has_intermediate_output": False,
        "search_aliases": [],
        **spec.labels,
    }
