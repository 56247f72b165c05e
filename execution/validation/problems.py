"""The form in which mistakes are reported."""

import difflib
import reprlib
from collections.abc import Iterable
from typing import Any

Problem = dict[str, Any]
MAX_SUGGESTED_LENGTH = 300


def problem(type: str, message: str, details: str = "", /, **extra_info: Any) -> Problem:
    return {"type": type, "message": message, "details": details, "extra_info": extra_info}


class Rejected(Exception):
    """Nothing of the request can run."""

    def __init__(self, error: Problem, node_errors: dict[str, Any] | None = None, status: int = 400) -> None:
        super().__init__(f"{error['message']} {error['details']}".strip())
        self.error, self.node_errors, self.status = error, node_errors or {}, status


def quote(value: Any) -> str:
    brief = reprlib.Repr()
    brief.maxstring = 120
    return brief.repr(value)


def did_you_mean(value: Any, candidates: Iterable[Any]) -> str:
    """A sentence to append that names the nearest candidate, if one is near."""
    typed = str(value)[:MAX_SUGGESTED_LENGTH].lower()
    by_folded = {str(candidate).lower(): candidate for candidate in candidates}
    completions = [folded for folded in by_folded if len(typed) > 2 and folded.startswith(typed)]
    nearest = difflib.get_close_matches(typed, completions or by_folded, n=1, cutoff=0 if completions else 0.6)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
