import json
import struct

import aiohttp

from server.events import hub
from server.keys import HUB
from tests.support import probes
from tests.support.client import until
from tests.support.graphs import chain, n, picture, shown, text


def outline(events):
    """Each event's type, with its node or the queue's length. Snapshots come as time allows, and are left out."""

    def describe(event):
        data = event["data"]
        if event["type"] == "status":
            return f"status {data['status']['exec_info']['queue_remaining']}"
        return f"{event['type']} {data['node']}" if isinstance(data, dict) and "node" in data else event["type"]

    return [describe(event) for event in events if event["type"] != "progress_state"]


def last(events, type):
    return [event["data"] for event in events if event["type"] == type][-1]


OPENING = ["status 1", "status 1", "execution_start", "execution_cached"]
CLOSING = ["status 0", "executing None"]


async def test_greeting_and_feature_flags(client):
    socket = await client.listen("")
    assert socket.greeting["data"]["status"] == {"exec_info": {"queue_remaining": 0}}
    assert len(socket.greeting["data"]["sid"]) == 32
    await socket.socket.send_json({"type": "feature_flags", "data": {}})
    assert await socket.next() == {"type": "feature_flags", "data": await client.get("/features")}


async def test_success_then_cached(client):
    bystander = await client.listen("other")
    events = await client.events(picture())
    body = ["executing 1", "executing 2", "executing 3", "executed 3", "execution_success"]
    assert outline(events) == OPENING + body + CLOSING
    assert {key: node["state"] for key, node in last(events, "progress_state")["nodes"].items()} == dict.fromkeys(
        "123", "finished"
    )
    again = await client.events(picture())
    assert outline(again) == [*OPENING, "executed 3", "execution_success", *CLOSING]
    assert last(again, "execution_cached")["nodes"] == ["1", "2", "3"]
    assert last(again, "executed")["output"] == last(events, "executed")["output"]
    assert outline([await bystander.next() for _ in range(6)]) == ["status 1", "status 1", "status 0"] * 2


async def test_error_keeps_earlier_outputs(client, tmp_path):
    events = await client.events({**text(), "bad": n("Fail", value="@1", how="raise"), "z": n("Show", value="@bad")})
    error = last(events, "execution_error")
    assert outline(events)[-3:] == ["execution_error", *CLOSING]
    assert (error["node_id"], error["node_type"], error["exception_type"]) == ("bad", "Fail", "ValueError")
    assert error["current_inputs"] == {"value": ["hello"], "how": ["raise"]}
    assert error["traceback"][-1].startswith('  File "support/probes.py"')
    entry = await client.entry(error["prompt_id"])
    assert (entry["status"]["status_str"], entry["outputs"]) == ("error", {"out": {"text": ["hello"]}})


async def test_blocker_message_is_not_a_failure(client):
    events = await client.events(shown(n("Gate", value=1, every=1, message="closed")))
    assert outline(events)[-4:] == ["execution_error", "execution_success", *CLOSING]
    assert last(events, "execution_error")["exception_type"] == "ExecutionBlocked"


async def test_cycle_at_run_time_is_a_failure(client):
    error = await client.error(shown(n("Knot")))
    assert (error["node_id"], error["node_type"]) == ("1", "Knot")


async def test_subgraph_output_in_history(client):
    entry = await client.run(shown(n("Wrap", type="Show", inputs={"value": 1}, catch=False)))
    assert entry["meta"]["1.0.0.1"] == {
        "node_id": "1.0.0.1",
        "display_node": "1",
        "parent_node": "1",
        "real_node_id": "1",
    }


async def test_plain_previews_follow_their_progress(client):
    events = await client.events({"1": n("Report", size=2, steps=1)})
    assert outline(events)[4:8] == ["executing 1", "progress 1", "binary", "binary"]
    frames = [event["data"] for event in events if event["type"] == "binary"]
    assert frames == [struct.pack(">II", 1, 1) + b"xx", struct.pack(">II", 3, 1) + "1héllo".encode()]


async def test_labelled_previews_precede_their_progress(client):
    await client.socket.socket.send_json({"type": "feature_flags", "data": {"supports_preview_metadata": True}})
    await client.socket.through("feature_flags")
    events = await client.events({"1": n("Report", size=2, steps=1)})
    assert outline(events)[4:7] == ["executing 1", "binary", "progress 1"]
    frame = next(event["data"] for event in events if event["type"] == "binary")
    kind, length = struct.unpack_from(">II", frame)
    label = json.loads(frame[8 : 8 + length])
    assert (kind, label["node_id"], label["image_type"], frame[8 + length :]) == (4, "1", "image/jpeg", b"xx")


async def test_prompt_without_a_client_tells_nobody(client):
    await client.run({"1": n("Report", size=2, steps=1)}, client_id=None)
    assert outline([await client.socket.next() for _ in range(3)]) == ["status 1", "status 1", "status 0"]


async def test_reconnecting_takes_over_mid_run(client):
    await client.submit(shown(n("Hold", value=1)))
    await client.socket.through("executing", node="1")
    second = await client.listen(client.id)
    probes.RELEASE.set()
    assert outline(await second.through("execution_success")) == [
        "executing 1",
        "executing out",
        "executed out",
        "execution_success",
    ]


async def test_editor_tab_is_named_on_events(client):
    events = await client.events(text(), workflow_metadata={"workflow_id": "tab"})
    assert last(events, "executed")["workflow_id"] == "tab"


async def test_next_prompt_runs_during_a_write_but_is_told_after_it(client):
    first = await client.submit({"1": n("SlowWrite", value=1)})
    second = await client.submit(shown(n("Value", value=2)))
    await until(lambda: len(probes.CALLS) == 2)
    assert await client.get("/history") == {}
    probes.RELEASE.set()
    events = await client.socket.through("executing", node=None, prompt_id=second)
    owners = [event["data"]["prompt_id"] for event in events if event["type"] != "status"]
    assert owners == sorted(owners, key=[first, second].index)
    assert list(await client.get("/history")) == [first, second]


async def test_same_prompt_during_its_write_is_cached(client):
    ids = [await client.submit({"1": n("SlowWrite", value=1)}) for _ in range(2)]
    await until(lambda: probes.CALLS)
    probes.RELEASE.set()
    assert (await client.entry(ids[1]))["status"]["messages"][1][1]["nodes"] == ["1"]
    assert probes.CALLS == ["1"]


async def test_history_is_complete_when_success_is_announced(client):
    for index in range(500):
        prompt_id = await client.submit(text(str(index)))
        await client.socket.through("execution_success")
        assert (await client.get(f"/history/{prompt_id}"))[prompt_id]["outputs"] == {"out": {"text": [str(index)]}}


async def test_odd_values_leave_as_strict_json(client):
    output = last(await client.events({"1": n("Odd")}), "executed")["output"]
    assert output == {"values": [None, str(2**80), "?", {"1": "b'x'"}], "single": [5]}


async def test_long_chain_sends_few_snapshots(client):
    client.socket = await client.listen(client.id, max_msg_size=0)
    events = await client.events(chain(10_000))
    assert last(events, "executed")["output"] == {"text": ["x"]}
    assert sum(event["type"] == "progress_state" for event in events) < 500


async def test_socket_that_stops_reading_is_dropped(client, monkeypatch):
    monkeypatch.setattr(hub, "OUTBOX_BYTES", 2**20)
    async with aiohttp.ClientSession(client.server.make_url("")) as http, http.ws_connect("/ws?clientId=deaf"):
        await client.run({"1": n("Report", size=2**19, steps=100)}, client_id="deaf")
        await until(lambda: "deaf" not in client.server.app[HUB])
    assert outline(await client.events(text()))[-1] == "executing None"


async def test_log_subscription(client, caplog):
    caplog.set_level("INFO", "server")
    await client.ask("PATCH", "/internal/logs/subscribe", json={"clientId": client.id, "enabled": True})
    prompt_id = await client.submit(text())
    while prompt_id not in (await client.socket.through("logs"))[-1]["data"]["entries"][0]["m"]:
        pass
    assert prompt_id in await client.get("/internal/logs")
    assert any(prompt_id in entry["m"] for entry in (await client.get("/internal/logs/raw"))["entries"])
