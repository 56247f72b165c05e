"""Decides which networks stay loaded. Makes no device calls of its own."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class Residency:
    """Keeps everything until `free_bytes` runs short; then the least recently used leave."""

    def __init__(self, free_bytes: Callable[[], int], reserve: int, after_unloading: Callable[[], None]) -> None:
        self._free_bytes, self._reserve, self._after_unloading = free_bytes, reserve, after_unloading
        self._loaded: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if key not in self._loaded:
            self._loaded[key] = load()
        self._loaded.move_to_end(key)
        return self._loaded[key]

    def make_room(self, size: int, keep: Hashable = None) -> None:
        for key in [key for key in self._loaded if key != keep]:
            if self._free_bytes() >= size + self._reserve:
                break
            del self._loaded[key]
            self._after_unloading()

    def clear(self) -> None:
        self._loaded.clear()
