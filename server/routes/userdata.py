"""The files that the editor keeps for its user: workflows, templates, styles."""

import asyncio
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from nodes.storage.paths import confine, list_folder, walk, write_new, write_over
from server.keys import SETTINGS
from server.routes.view import send_file
from server.wire import Refusal, read_query, reply

routes = web.RouteTableDef()


class Listing(BaseModel):
    dir: str
    recurse: bool = False
    full_info: bool = False
    split: bool = False


class Saving(BaseModel):
    overwrite: bool = True
    full_info: bool = False


def locate(request: web.Request, part: str = "file") -> Path:
    root = request.app[SETTINGS].user_files
    if (path := confine(root, request.match_info[part])) == root:
        raise Refusal(400, "That names no file.")
    return path


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise Refusal(404, "There is no such file.")
    return path


def require_folder(request: web.Request, name: str) -> Path:
    if not (folder := confine(request.app[SETTINGS].user_files, name)).is_dir():
        raise Refusal(404, "There is no such folder.")
    return folder


def describe(name: str, path: Path) -> dict[str, Any]:
    status = path.stat()
    times = {"modified": status.st_mtime_ns // 10**6, "created": status.st_ctime_ns // 10**6}
    return {"path": name, "size": status.st_size, **times}


def reply_saved(request: web.Request, path: Path, saving: Saving) -> web.Response:
    name = path.relative_to(request.app[SETTINGS].user_files).as_posix()
    return reply(describe(name, path) if saving.full_info else name)


@routes.get("/users")
async def get_users(request: web.Request) -> web.Response:
    return reply({"storage": "server", "migrated": True})


@routes.get("/userdata")
async def list_files(request: web.Request) -> web.Response:
    listing = read_query(request, Listing)
    folder = require_folder(request, listing.dir)

    def present() -> list[Any]:
        entries = walk(folder) if listing.recurse else ((entry.name, entry) for entry in list_folder(folder))
        names = sorted(name for name, entry in entries if entry.is_file())
        if listing.full_info:
            return [describe(name, folder / name) for name in names]
        return [[name, *name.split("/")] for name in names] if listing.split else list(names)

    return reply(await asyncio.to_thread(present))


@routes.get("/v2/userdata")
async def list_tree(request: web.Request) -> web.Response:
    folder = require_folder(request, request.query.get("path", ""))
    start = folder.relative_to(request.app[SETTINGS].user_files)

    def present() -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = []
        for name, entry in walk(folder):
            names = {"name": entry.name, "path": (start / name).as_posix()}
            if entry.is_dir():
                listed.append({**names, "type": "directory"})
            elif entry.is_file():
                listed.append(
                    {**names, "type": "file", "size": entry.stat().st_size, "modified": entry.stat().st_mtime}
                )
        return sorted(listed, key=lambda item: (item["type"], item["name"].lower()))

    return reply(await asyncio.to_thread(present))


@routes.get("/userdata/{file:[^/]+}")
async def get_file(request: web.Request) -> web.FileResponse:
    return send_file(request, require_file(locate(request)), "attachment")


@routes.post("/userdata/{file:[^/]+}")
async def save_file(request: web.Request) -> web.Response:
    path, saving, data = locate(request), read_query(request, Saving), await request.read()
    if saving.overwrite:
        await asyncio.to_thread(write_over, path, data)
    else:
        await asyncio.to_thread(write_new, path.parent, [path.name], data)
    return reply_saved(request, path, saving)


@routes.post("/userdata/{file:[^/]+}/move/{destination:[^/]+}")
async def move_file(request: web.Request) -> web.Response:
    source, destination, saving = locate(request), locate(request, "destination"), read_query(request, Saving)
    if not source.exists():
        raise Refusal(404, "There is no such file.")
    if destination.exists() and not saving.overwrite:
        raise Refusal(409, "The destination exists.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    return reply_saved(request, source.replace(destination), saving)


@routes.delete("/userdata/{file:[^/]+}")
async def delete_file(request: web.Request) -> web.Response:
    require_file(locate(request)).unlink()
    return web.Response(status=204)
