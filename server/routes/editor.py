"""The editor's page, and the lists that it reads while starting."""

import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from aiohttp import web

from nodes.storage.paths import list_folder, walk
from server.keys import SETTINGS
from server.wire import reply

routes = web.RouteTableDef()


def frontend() -> Path:
    return Path(str(files("comfyui_frontend_package") / "static"))


def static_routes() -> list[web.AbstractRouteDef]:
    return [
        web.get("/", get_page),
        web.static("/templates", str(files("comfyui_workflow_templates_json") / "templates")),
        web.static("/docs", str(files("comfyui_embedded_docs") / "docs")),
        web.static("/", frontend()),
    ]


async def get_page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(frontend() / "index.html")


@routes.get("/extensions")
async def list_extensions(request: web.Request) -> web.Response:
    return reply(sorted(f"/extensions/{name}" for name, _ in walk(frontend() / "extensions") if name.endswith(".js")))


@routes.get("/i18n")
@routes.get("/workflow_templates")
async def list_pack_contributions(request: web.Request) -> web.Response:
    """Translations and example workflows come from node packs, and none are loaded."""
    return reply({})


def find_blueprints(request: web.Request) -> dict[str, Path]:
    entries = list_folder(request.app[SETTINGS].base_directory / "blueprints")
    return {hashlib.sha256(e.name.encode()).hexdigest(): Path(e.path) for e in entries if e.name.endswith(".json")}


def describe_blueprint(path: Path) -> dict[str, Any]:
    return {"source": "templates", "name": path.stem, "info": {"node_pack": "comfyui"}}


@routes.get("/global_subgraphs")
async def list_blueprints(request: web.Request) -> web.Response:
    return reply({key: describe_blueprint(path) for key, path in find_blueprints(request).items()})


@routes.get("/global_subgraphs/{id}")
async def get_blueprint(request: web.Request) -> web.Response:
    path = find_blueprints(request).get(request.match_info["id"])
    return reply(path and {**describe_blueprint(path), "data": path.read_text("utf-8-sig", errors="replace")})
