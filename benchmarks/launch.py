"""Starts a server from a command line, and times how soon it is of use."""

import asyncio
import shlex
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp

from benchmarks.client import Failed

POLL_SECONDS = 0.01


@dataclass
class Launched:
    process: subprocess.Popen[bytes]
    started: float

    def age(self) -> float:
        return time.perf_counter() - self.started


async def answers(http: aiohttp.ClientSession) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with http.get("/object_info") as reply:
            return reply.ok and bool(await reply.read())
    return False


@asynccontextmanager
async def launch(command: str, url: str) -> AsyncIterator[Launched]:
    """Entered once `/object_info` has answered."""
    async with aiohttp.ClientSession(url) as http:
        if await answers(http):
            raise Failed(f"something already answers at {url}")
        started = time.perf_counter()
        with subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while not await answers(http):
                    if process.poll() is not None:
                        raise Failed(f"{command!r} ended with status {process.returncode}")
                    await asyncio.sleep(POLL_SECONDS)
                yield Launched(process, started)
            finally:
                process.terminate()
