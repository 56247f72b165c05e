"""Decides which networks stay loaded. Makes no device calls of its own."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class Residency:
    """Keeps everything until `free_bytes` runs short; then the least recently used leave."""

    def __init__(self, free_bytes: Callable[[], int], reserve: int) -> None:
        self._free_bytes, self._reserve = free_bytes, reserve
        self._loaded: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if key not in self._loaded:
            self._loaded[key] = load()
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def make_room(self, size: int) -> None:
        while self._loaded and self._free_bytes() < size + self._reserve:
            self._loaded.popitem(last=False)

    def clear(self, keep: Hashable = None) -> bool:
        """Unload all but `keep`, and say whether there was anything to unload."""
        others = [key for key in self._loaded if key != keep]
        for key in others:
            del self._loaded[key]
        return bool(others)
