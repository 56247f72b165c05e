"""Gives each server that runs on a folder a database of its own."""

import itertools
import logging
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from nodes.storage.paths import write_over
from server.settings import Settings

log = logging.getLogger(__name__)
DATABASE = "jobs.sqlite"


@dataclass(frozen=True)
class Slot:
    database: Path
    lock: BaseFileLock  # The system releases it if the process dies.


def claim_slot(settings: Settings) -> Slot:
    """The free slot last used on this port; else one last used with this GPU and these folders; else a new one."""
    setup = ascii([settings.cuda_device, settings.input_directory, settings.output_directory])
    state, port = settings.state_directory, str(settings.port)
    owners = {file.parent: file.read_text().partition("\n") for file in sorted(state.glob("*/owner"))}
    candidates = itertools.chain(
        (folder for folder, owner in owners.items() if owner[0] == port),
        (folder for folder, owner in owners.items() if owner[2] == setup),
        (folder for number in itertools.count(1) if (folder := state / str(number)) not in owners),
    )
    slot = next(filter(None, map(try_lock, candidates)))
    write_over(slot.database.with_name("owner"), f"{port}\n{setup}".encode())
    for folder, owner in owners.items():
        if folder != slot.database.parent and (waiting := count_stranded(folder)):
            log.warning("%d prompts are waiting for a server on this folder with --port %s", waiting, owner[0])
    return slot


def try_lock(folder: Path) -> Slot | None:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0.2)  # Another server may just be counting what is in it.
    except Timeout:
        return None
    return Slot(folder / DATABASE, lock)


def count_stranded(folder: Path) -> int:
    """The unfinished jobs of a slot that no server holds."""
    lock = FileLock(folder / "lock", blocking=False)
    with suppress(Timeout, sqlite3.Error), lock, closing(sqlite3.connect(folder / DATABASE)) as database:
        return database.execute("SELECT count(*) FROM jobs WHERE end_order IS NULL").fetchone()[0]
    return 0
