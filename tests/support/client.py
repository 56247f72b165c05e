"""An API client for tests."""

import asyncio
import inspect
import json
import uuid
from contextlib import asynccontextmanager

import aiohttp


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := await result if inspect.isawaitable(result := condition()) else result):
            await asyncio.sleep(0.005)
    return value


class Socket:
    def __init__(self, socket):
        self.socket = socket

    async def next(self):
        """An event as a dict, or a binary frame as {"type": "binary", "data": bytes}."""
        message = await self.socket.receive(timeout=60)
        if message.type is aiohttp.WSMsgType.BINARY:
            return {"type": "binary", "data": message.data}
        assert message.type is aiohttp.WSMsgType.TEXT
        return strict_json(message.data)

    async def through(self, type, **data):
        """The events up to and including the first that matches."""
        events = [await self.next()]
        while events[-1]["type"] != type or any(events[-1]["data"].get(k) != v for k, v in data.items()):
            events.append(await self.next())
        return events


class Client:
    def __init__(self, http):
        self.http, self.id = http, uuid.uuid4().hex

    async def listen(self, client_id, **options):
        socket = Socket(await self.http.ws_connect("/ws", params={"clientId": client_id}, **options))
        socket.greeting = await socket.next()
        return socket

    async def ask(self, method, path, **options):
        async with self.http.request(method, path, **options) as reply:
            body = await reply.read()
            return reply.status, strict_json(body) if reply.content_type == "application/json" else body

    async def get(self, path, /, **params):
        status, body = await self.ask("GET", path, params=params)
        assert status == 200, body
        return body

    async def post(self, path, body=None):
        status, answer = await self.ask("POST", path, json=body)
        assert status == 200, answer
        return answer

    async def submit(self, prompt, **fields):
        return (await self.post("/prompt", {"prompt": prompt, "client_id": self.id, **fields}))["prompt_id"]

    async def events(self, prompt, **fields):
        return await self.socket.through("executing", node=None, prompt_id=await self.submit(prompt, **fields))

    async def entry(self, prompt_id):
        return (await until(lambda: self.get(f"/history/{prompt_id}")))[prompt_id]

    async def run(self, prompt, **fields):
        return await self.entry(await self.submit(prompt, **fields))

    async def outputs(self, prompt, **fields):
        entry = await self.run(prompt, **fields)
        assert entry["status"]["status_str"] == "success", entry["status"]["messages"][-1]
        return entry["outputs"]

    async def error(self, prompt):
        kind, data = (await self.run(prompt))["status"]["messages"][-1]
        assert kind == "execution_error"
        return data

    async def view(self, file, **params):
        return await self.get("/view", **file, **params)

    async def upload(self, name, data, path="/upload/image", **fields):
        form = aiohttp.FormData(fields, quote_fields=False)
        form.add_field("image", data, filename=name)
        return await self.ask("POST", path, data=form)


@asynccontextmanager
async def connect(url):
    async with aiohttp.ClientSession(url) as http:
        client = Client(http)
        client.socket = await client.listen(client.id)
        yield client
