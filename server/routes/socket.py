"""The WebSocket that events go out on."""

import uuid
from contextlib import suppress
from typing import Any, Literal

from aiohttp import WSMsgType, web
from pydantic import BaseModel, ValidationError

from server.events.frames import Event
from server.events.hub import Listener
from server.keys import HUB, QUEUE, SETTINGS
from server.routes.system import features

routes = web.RouteTableDef()


class Offer(BaseModel):
    type: Literal["feature_flags"]
    data: dict[str, Any] = {}


@routes.get("/ws")
async def connect(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(compress=False)
    await socket.prepare(request)
    if (transport := request.transport) is None:
        return socket
    hub, queue = request.app[HUB], request.app[QUEUE]
    listener = Listener(request.query.get("clientId") or uuid.uuid4().hex, socket, transport.abort)
    hub.add(listener)
    try:
        listener.put(Event("status", {"status": queue.status(), "sid": listener.client_id}).encode())
        if executing := queue.relay.executing(listener.client_id):
            listener.put(executing.encode())
        first = await socket.receive()
        if first.type is WSMsgType.TEXT:
            with suppress(ValidationError):
                accept(Offer.model_validate_json(first.data), listener, request.app)
        async for _ in socket:  # Later messages mean nothing, but reading is how a close is noticed.
            pass
    finally:
        hub.remove(listener)
    return socket


def accept(offer: Offer, listener: Listener, app: web.Application) -> None:
    listener.takes_labelled_previews = offer.data.get("supports_preview_metadata") is True
    listener.put(Event("feature_flags", features(app[SETTINGS])).encode())
