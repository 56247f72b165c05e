"""The HTTP interface: one module for each resource."""

from aiohttp import web

from server.routes import (
    editor,
    history,
    internal,
    jobs,
    models,
    nodes,
    prompts,
    settings,
    socket,
    system,
    uploads,
    userdata,
    view,
)

# These answer both bare and under /api.
API_MODULES = (prompts, history, jobs, socket, nodes, view, uploads, models, userdata, settings, system, editor)


def register(app: web.Application) -> None:
    for route in (route for module in API_MODULES for route in module.routes):
        assert isinstance(route, web.RouteDef)
        app.add_routes([route, web.route(route.method, f"/api{route.path}", route.handler)])
    app.add_routes(internal.routes)
    app.add_routes(editor.static_routes())
