"""Gives each server that runs on a folder a database of its own."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from nodes.storage.paths import write_over


@dataclass(frozen=True)
class Slot:
    database: Path
    lock: BaseFileLock  # The system releases it if the process dies.


def claim_slot(state: Path, port: int) -> Slot:
    """The slot last used on this port, or else the first that no server holds: a queue outlives a change of port."""
    own = [file.parent for file in sorted(state.glob("*/port")) if file.read_bytes() == b"%d" % port]
    for folder in itertools.chain(own, (state / str(number) for number in itertools.count(1))):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        write_over(folder / "port", b"%d" % port)
        return Slot(folder / "jobs.sqlite", lock)
    raise AssertionError("the slots are endless")
