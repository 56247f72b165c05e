"""Takes files in."""

import asyncio
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel, Json, ValidationError

from execution.plain import to_text
from execution.validation.envelope import describe_mistakes
from nodes.storage.folders import Folders
from nodes.storage.paths import EscapingPath, confine, write_new, write_over
from server import conversions
from server.keys import ENGINE
from server.routes.view import FileRef
from server.wire import Refusal, reply

routes = web.RouteTableDef()


class Upload(BaseModel):
    name: str
    data: bytes
    type: str = "input"
    subfolder: str = ""
    overwrite: bool = False
    original_ref: Json[FileRef] | None = None


async def read_upload(request: web.Request) -> Upload:
    try:
        form = await request.post()
    except (ValueError, LookupError, AssertionError, RuntimeError, HttpProcessingError):
        raise Refusal(400, "The body is not a valid multipart form.") from None
    if not isinstance(file := form.get("image"), web.FileField):
        raise Refusal(400, "The form has no file named image.")
    with file.file:
        data = await asyncio.to_thread(file.file.read)
    *folders, name = re.split(r"[/\\]", to_text(file.filename))
    if name in ("", ".", "..") or ".." in folders:
        raise Refusal(400, "The file needs a plain name; give its folder as subfolder.")
    try:
        return Upload.model_validate(
            {**{key: value for key, value in form.items() if value}, "name": name, "data": data}
        )
    except ValidationError as error:
        raise Refusal(400, describe_mistakes(error)) from None


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{Path(name).stem} ({number}){Path(name).suffix}" for number in itertools.count(1))


def holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def replace_file(folder: Path, name: str, data: bytes) -> str:
    if not holds(path := confine(folder, name), data):  # Left alone, it keeps its cached results.
        write_over(path, data)
    return name


def add_file(folder: Path, name: str, data: bytes) -> str:
    """Write under the name or a numbered one, unless one of those holds the same bytes already."""
    taken = itertools.takewhile(lambda other: confine(folder, other).exists(), numbered(name))
    twin = next((other for other in taken if holds(folder / other, data)), None)
    return twin or write_new(folder, numbered(name), data)


def store(upload: Upload, folders: Folders) -> dict[str, str]:
    try:
        folder = confine(folders.root(upload.type), upload.subfolder)
    except EscapingPath as error:
        raise Refusal(400, str(error)) from None
    name = (replace_file if upload.overwrite else add_file)(folder, upload.name, upload.data)
    return {"name": name, "subfolder": upload.subfolder, "type": upload.type}


@routes.post("/upload/image")
async def upload_file(request: web.Request) -> web.Response:
    return reply(await asyncio.to_thread(store, await read_upload(request), request.app[ENGINE].folders))


@routes.post("/upload/mask")
async def upload_mask(request: web.Request) -> web.Response:
    upload, folders = await read_upload(request), request.app[ENGINE].folders
    if upload.original_ref is None:
        raise Refusal(400, "The form has no original_ref.")
    upload.data = await asyncio.to_thread(conversions.apply_mask, upload.original_ref.locate(folders), upload.data)
    return reply(await asyncio.to_thread(store, upload, folders))
