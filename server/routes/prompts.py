"""Queueing prompts, and stopping them."""

from aiohttp import web
from pydantic import BaseModel

from execution.plain import to_text
from execution.validation import read_envelope
from server.jobs.admission import admit
from server.keys import ENGINE, JOBS, QUEUE
from server.wire import read_body, reply

routes = web.RouteTableDef()


class Removal(BaseModel):
    clear: bool = False
    delete: list[str] = []

    def ids(self) -> list[str] | None:
        """None stands for all."""
        return None if self.clear else self.delete


class Interrupt(BaseModel):
    prompt_id: str | None = None


@routes.post("/prompt")
async def post_prompt(request: web.Request) -> web.Response:
    app, source = request.app, to_text(request.headers.get("Comfy-Usage-Source", ""))
    body = await admit(read_envelope(await request.read()), app[ENGINE], app[JOBS], app[QUEUE], source)
    return web.Response(body=body, content_type="application/json")


@routes.get("/prompt")
async def get_status(request: web.Request) -> web.Response:
    return reply(request.app[QUEUE].status())


@routes.get("/queue")
async def get_queue(request: web.Request) -> web.Response:
    store = request.app[JOBS]
    return reply({"queue_running": store.items("in_progress"), "queue_pending": store.items("pending")})


@routes.post("/queue")
async def remove_pending(request: web.Request) -> web.Response:
    request.app[QUEUE].delete((await read_body(request, Removal)).ids())
    return web.Response()


@routes.post("/interrupt")
async def interrupt(request: web.Request) -> web.Response:
    request.app[QUEUE].interrupt((await read_body(request, Interrupt)).prompt_id or None)
    return web.Response()
