"""Rewrites prompts that use a retired node type."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from execution.links import Prompt, is_link


@dataclass(frozen=True)
class Replacement:
    old_type: str
    new_type: str
    renamed: Mapping[str, str] = field(default_factory=dict)  # Old input name to new.
    constants: Mapping[str, Any] = field(default_factory=dict)
    slots: Mapping[int, int] = field(default_factory=dict)  # Old output slot to new.
    old_widgets: tuple[str, ...] | None = None  # In order, so that the editor can read positional values.


def upgrade(prompt: Prompt, rules: Mapping[str, Replacement], known: Container[str]) -> Prompt:
    """The prompt with every node whose type is gone replaced. The argument is left as it is."""
    replaced = {
        node_id: rules[node["class_type"]]
        for node_id, node in prompt.items()
        if node["class_type"] in rules and node["class_type"] not in known
    }
    if not replaced:
        return prompt

    def relink(value: Any) -> Any:
        if is_link(value) and value[0] in replaced:
            return [value[0], replaced[value[0]].slots.get(value[1], value[1])]
        return value

    def rewrite(node: dict[str, Any], rule: Replacement) -> dict[str, Any]:
        inputs = {rule.renamed.get(name, name): relink(value) for name, value in node["inputs"].items()}
        return {**node, "class_type": rule.new_type, "inputs": {**inputs, **rule.constants}}

    return {
        node_id: rewrite(node, replaced.get(node_id) or Replacement(node["class_type"], node["class_type"]))
        for node_id, node in prompt.items()
    }
