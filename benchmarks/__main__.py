"""Times one or more servers in turn, and compares the others with the first.

    python -m benchmarks --server comfyd http://127.0.0.1:8188 --server peer http://127.0.0.1:8189

With a command after its URL, a server is launched and stopped here, and its start-up is timed as well.
"""

import argparse
import asyncio
import statistics
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack

import aiohttp

from benchmarks.client import Failed, connect
from benchmarks.launch import launch
from benchmarks.scenarios import Scenario, scenarios, text_chain, text_to_image

Results = dict[str, float | str]
LAUNCHES = 3


async def time_start_up(url: str, command: str, checkpoint: str | None) -> Results:
    samples: dict[str, list[float]] = {}
    for _ in range(LAUNCHES):
        async with launch(command, url) as server, connect(url) as client:
            samples.setdefault("launch", []).append(server.age())
            if checkpoint:
                await client.time([text_to_image(checkpoint, 128, 1)])
                samples.setdefault("first-picture", []).append(server.age())
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


async def time_scenarios(url: str, command: str | None, chosen: Mapping[str, Scenario]) -> Results:
    results: Results = {}
    async with AsyncExitStack() as stack:
        if command:
            await stack.enter_async_context(launch(command, url))
        client = await stack.enter_async_context(connect(url))
        await client.http.get("/system_stats")  # Answers once torch has loaded.
        await client.time([text_chain(5)])
        for name, scenario in chosen.items():
            try:
                results[name] = await scenario(client)
            except Failed as failure:
                results[name] = str(failure)[:40]
            print(f"{url} {name}: {results[name]}", file=sys.stderr)
    return results


def format_cell(value: float | str, own: float | str | None) -> str:
    if isinstance(value, str):
        return value
    time = f"{value:.2f} s" if value >= 1 else f"{value * 1000:.3g} ms"
    return f"{time} ({value / own:.1f}x)" if isinstance(own, float) else time


def print_table(results: Mapping[str, Results]) -> None:
    first, *others = results.values()
    print("| Work |", " | ".join(results), "|")
    print("|---" * (len(results) + 1) + "|")
    for name, own in first.items():
        cells = [format_cell(own, None), *(format_cell(other.get(name, ""), own) for other in others)]
        print("|", name, "|", " | ".join(cells), "|")


async def main(options: argparse.Namespace) -> None:
    chosen = scenarios(options.checkpoint, options.side, options.steps)
    if unknown := set(options.only or ()) - {"launch", *chosen}:
        raise Failed(f"no scenario {', '.join(unknown)}; there are launch, {', '.join(chosen)}")
    wanted = options.only or ["launch", *chosen]
    results: dict[str, Results] = {}
    for name, url, *rest in options.server:
        command = rest[0] if rest else None
        results[name] = await time_start_up(url, command, options.checkpoint) if command and "launch" in wanted else {}
        results[name] |= await time_scenarios(url, command, {key: chosen[key] for key in chosen if key in wanted})
    print_table(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--server", nargs="+", action="append", required=True, metavar="NAME URL [COMMAND]")
    parser.add_argument("--checkpoint", help="a checkpoint that every server has; adds the picture scenarios")
    parser.add_argument("--side", type=int, default=512, help="of the timed picture, in pixels")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--only", nargs="+", metavar="SCENARIO")
    arguments = parser.parse_args()
    if any(len(server) not in (2, 3) for server in arguments.server):
        parser.error("--server takes a name, a URL and optionally one quoted command")
    try:
        asyncio.run(main(arguments))
    except (Failed, aiohttp.ClientError) as error:
        sys.exit(f"benchmarks: {error}")
