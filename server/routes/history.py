"""Finished prompts."""

from aiohttp import web
from pydantic import BaseModel

from server.keys import JOBS
from server.routes.prompts import Removal
from server.wire import Count, Offset, read_body, read_query, reply

routes = web.RouteTableDef()


class Page(BaseModel):
    max_items: Count | None = None
    offset: Offset = -1


@routes.get("/history")
async def get_history(request: web.Request) -> web.Response:
    page = read_query(request, Page)
    return reply(request.app[JOBS].history(page.max_items, page.offset if page.offset >= 0 else None))


@routes.get("/history/{prompt_id}")
async def get_entry(request: web.Request) -> web.Response:
    return reply(request.app[JOBS].history_entry(request.match_info["prompt_id"]))


@routes.post("/history")
async def remove_entries(request: web.Request) -> web.Response:
    request.app[JOBS].delete_history((await read_body(request, Removal)).ids())
    return web.Response()
