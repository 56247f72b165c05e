"""The editor's settings."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from aiohttp import web
from pydantic import RootModel

from execution.plain import to_plain
from execution.validation.envelope import Plain
from nodes.storage.paths import write_over
from server.events.frames import now
from server.keys import SETTINGS
from server.wire import Refusal, read_body, reply

log = logging.getLogger(__name__)
routes = web.RouteTableDef()
Value = RootModel[Annotated[Any, Plain]]
Values = RootModel[Annotated[dict[str, Any], Plain]]


def locate(request: web.Request) -> Path:
    return request.app[SETTINGS].user_files / "comfy.settings.json"


def read(path: Path) -> dict[str, Any] | None:
    """None if the file is damaged."""
    try:
        return {**json.loads(path.read_bytes())}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, RecursionError) as error:
        log.warning("%s is damaged, so the editor starts with its defaults: %s", path, error)
        return None


def update(path: Path, changes: dict[str, Any]) -> None:
    if (values := read(path)) is None:
        log.warning("The damaged settings are kept as %s", path.replace(path.with_suffix(f".damaged-{now()}.json")))
    write_over(path, json.dumps({**(values or {}), **changes}, indent=4).encode())


@routes.get("/settings")
async def get_settings(request: web.Request) -> web.Response:
    return reply(to_plain(read(locate(request)) or {}))


@routes.get("/settings/{id}")
async def get_setting(request: web.Request) -> web.Response:
    return reply(to_plain((read(locate(request)) or {}).get(request.match_info["id"])))


@routes.post("/settings")
async def merge_settings(request: web.Request) -> web.Response:
    update(locate(request), (await read_body(request, Values)).root)
    return web.Response()


@routes.post("/settings/{id}")
async def set_setting(request: web.Request) -> web.Response:
    if not (await request.read()).strip():
        raise Refusal(400, "The body must be the setting's value, as JSON.")
    update(locate(request), {request.match_info["id"]: (await read_body(request, Value)).root})
    return web.Response()
