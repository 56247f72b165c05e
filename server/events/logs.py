"""The recent log, for the editor's logs panel."""

import asyncio
import logging
from collections import deque
from datetime import datetime
from typing import Self

from execution.plain import to_text
from server.events.frames import Event
from server.events.hub import Hub

KEPT_LINES = 300


class LogFeed(logging.Handler):
    def __init__(self, hub: Hub) -> None:
        super().__init__()
        self.entries: deque[dict[str, str]] = deque(maxlen=KEPT_LINES)
        self._subscribers: set[str] = set()
        self._hub, self._loop = hub, asyncio.get_running_loop()

    def __enter__(self) -> Self:
        logging.getLogger().addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        logging.getLogger().removeHandler(self)

    def subscribe(self, client_id: str, enabled: bool) -> None:
        self._subscribers = {other for other in self._subscribers if other in self._hub and other != client_id}
        if enabled:
            self._subscribers.add(client_id)

    def emit(self, record: logging.LogRecord) -> None:
        entry = {"t": datetime.fromtimestamp(record.created).isoformat(), "m": to_text(self.format(record)) + "\n"}
        self._loop.call_soon_threadsafe(self._publish, entry)

    def _publish(self, entry: dict[str, str]) -> None:
        self.entries.append(entry)
        for client_id in self._subscribers:
            self._hub.send(client_id, Event("logs", {"entries": [entry], "size": None}))
