import asyncio
import sqlite3
import uuid

import pytest

from execution.cache import Cache
from server.keys import JOBS
from tests.support import probes
from tests.support.client import until
from tests.support.graphs import n, picture, shown, text

HOLD = shown(n("Hold", value=1))


async def status_of(client, prompt_id):
    await client.entry(prompt_id)
    return (await client.get(f"/api/jobs/{prompt_id}"))["status"]


async def test_history_entry_and_job(client):
    extra = {"extra_pnginfo": {"workflow": {"id": "w"}}}
    prompt_id = await client.submit(picture(), extra_data=extra)
    entry, file = await client.entry(prompt_id), {"filename": "test_00001_.png", "subfolder": "", "type": "output"}
    created, messages = entry["prompt"][3]["create_time"], entry["status"]["messages"]
    assert entry["prompt"] == [
        0,
        prompt_id,
        picture(),
        {**extra, "client_id": client.id, "create_time": created},
        ["3"],
    ]
    assert entry["outputs"] == {"3": {"images": [file]}}
    assert [kind for kind, _ in messages] == ["execution_start", "execution_cached", "execution_success"]
    job = {
        "id": prompt_id,
        "status": "completed",
        "priority": 0,
        "create_time": created,
        "workflow_id": "w",
        "execution_start_time": messages[0][1]["timestamp"],
        "execution_end_time": messages[2][1]["timestamp"],
        "outputs_count": 1,
        "previewable_outputs_count": 1,
        "preview_output": {**file, "nodeId": "3", "mediaType": "images"},
    }
    pagination = {"offset": 0, "limit": None, "total": 1, "has_more": False}
    assert await client.get("/api/jobs", workflow_id="w") == {"jobs": [job], "pagination": pagination}
    details = {"outputs": entry["outputs"], "execution_status": entry["status"]}
    workflow = {"prompt": picture(), "extra_data": entry["prompt"][3]}
    assert await client.get(f"/api/jobs/{prompt_id}") == {**job, **details, "workflow": workflow}


async def test_order_by_number_and_front(client):
    running = await client.submit(HOLD)
    await until(lambda: probes.CALLS)
    fields = {
        "plain": {},
        "front": {"front": True},
        "low": {"number": -99},
        "high": {"number": 9.5},
        "not": {"front": "false"},
    }
    ids = {name: await client.submit(text(name), **extra) for name, extra in fields.items()}
    queue = await client.get("/api/queue")
    assert [item[1] for item in queue["queue_running"]] == [running]
    assert [item[0] for item in queue["queue_pending"]] == [-99, -2, 1, 5, 9.5]
    assert await client.get("/prompt") == {"exec_info": {"queue_remaining": 6}}
    probes.RELEASE.set()
    await client.entry(ids["high"])
    assert list(await client.get("/history")) == [running, *(ids[k] for k in ("low", "front", "plain", "not", "high"))]


async def test_removing_and_cancelling(client):
    running, a, b, c, d = [await client.submit(HOLD) for _ in range(5)]
    await until(lambda: probes.CALLS)
    await client.post("/queue", {"delete": [a, running]})
    assert [await client.post(f"/api/jobs/{b}/cancel") for _ in range(2)] == [{"cancelled": True}, {"cancelled": False}]
    assert (await client.ask("GET", f"/api/jobs/{b}"))[0] == 404
    assert await client.post("/api/jobs/cancel", {"job_ids": [c]}) == {"cancelled": True}
    assert (await client.ask("POST", "/api/jobs/cancel", json={"job_ids": [d, "x"]}))[1]["invalid_ids"] == ["x"]
    assert [item[1] for item in (await client.get("/queue"))["queue_pending"]] == [d]
    await client.post("/queue", {"clear": True})
    await client.post("/interrupt")
    assert await status_of(client, running) == "cancelled"
    assert list(await client.get("/history")) == [running]


async def test_paging_and_deleting_history(start):
    client = await start(max_history=4)
    ids = [(await client.run(text(str(index))))["prompt"][1] for index in range(5)][1:]
    assert list(await client.get("/history")) == ids
    assert list(await client.get("/history", max_items=2)) == ids[2:]
    assert list(await client.get("/history", max_items=2, offset=1)) == ids[1:3]
    page = await client.get("/api/jobs", status="completed,failed", limit=2, offset=1)
    assert ([job["id"] for job in page["jobs"]], page["pagination"]["has_more"]) == ([ids[2], ids[1]], True)
    await client.post("/history", {"delete": ids[:1]})
    assert list(await client.get("/history")) == ids[1:]
    await client.post("/history", {"clear": True})
    assert await client.get("/history") == {}


async def test_resubmitting_an_id_never_runs_it_twice(client):
    body = {"prompt": shown(n("Volatile", value=1)), "prompt_id": str(uuid.uuid4())}
    replies = await asyncio.gather(*(client.post("/prompt", body) for _ in range(3)))
    await client.entry(body["prompt_id"])
    assert [*replies, await client.post("/prompt", body)] == [replies[0]] * 4
    assert (await client.ask("POST", "/prompt", json={**body, "prompt": text()}))[0] == 409
    await client.run(text())
    assert probes.CALLS == ["1"]


async def test_secrets_reach_nodes_and_are_never_stored(client, tmp_path):
    entry = await client.run(
        {"1": n("Secret")}, extra_data={"api_key_comfy_org": "hunter2", "auth_token_comfy_org": "hunter2"}
    )
    assert entry["outputs"] == {"1": {"length": [7]}}
    assert "hunter2" not in str(entry)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_interrupt_without_an_id_stops_the_job_on_the_device(client):
    writing, computing = await client.submit({"1": n("SlowWrite", value=1)}), await client.submit(HOLD)
    await until(lambda: len(probes.CALLS) == 2)
    await client.post("/interrupt")
    await asyncio.sleep(0.1)
    probes.RELEASE.set()
    assert [await status_of(client, prompt_id) for prompt_id in (writing, computing)] == ["completed", "cancelled"]


async def test_late_interrupt_leaves_the_next_job_alone(client):
    ended = (await client.run(text()))["prompt"][1]
    following = await client.submit(HOLD)
    await until(lambda: probes.CALLS)
    await client.post("/interrupt", {"prompt_id": ended})
    probes.RELEASE.set()
    assert await status_of(client, following) == "completed"


@pytest.mark.parametrize("kind", ["Spin", "Stall", "SpinAsync"])
async def test_node_that_never_returns_can_be_cancelled(start, kind):
    client = await start(interrupt_grace=0.2)
    stuck, following = await client.submit(shown(n(kind))), await client.submit(shown(n("Add", a=1, b=1)))
    await until(lambda: probes.CALLS)
    await client.post(f"/api/jobs/{stuck}/cancel")
    assert [await status_of(client, prompt_id) for prompt_id in (stuck, following)] == ["cancelled", "completed"]


async def test_error_outside_node_code_fails_only_that_job(client, monkeypatch):
    for method in ("begin_run", "put", "end_run"):
        with monkeypatch.context() as patch:
            patch.setattr(Cache, method, lambda *_: 1 / 0)
            assert (await client.error(text(method)))["exception_type"] == "ZeroDivisionError"
        assert await client.outputs(text()) == {"out": {"text": ["hello"]}}


async def test_worker_that_dies_is_replaced(client, caplog):
    assert "worker was restarted" in (await client.error(shown(n("StopLoop"))))["exception_message"]
    assert await client.outputs(text()) == {"out": {"text": ["hello"]}}
    assert "Restarting the worker" in caplog.text


async def test_job_waits_out_a_database_that_cannot_be_written(client):
    prompt_id, database = await client.submit(HOLD), client.server.app[JOBS]._db
    await until(lambda: probes.CALLS)
    database.execute("PRAGMA query_only = ON")
    probes.RELEASE.set()
    await client.socket.through("executed")
    assert (await client.ask("POST", "/prompt", json={"prompt": text()}))[0] == 503
    assert (await client.get(f"/api/jobs/{prompt_id}"))["status"] == "in_progress"
    database.execute("PRAGMA query_only = OFF")
    assert await status_of(client, prompt_id) == "completed"


async def test_free_drops_cached_results(client):
    await client.run(shown(n("Value", value=1)))
    await client.post("/free", {"free_memory": True})
    await client.run(shown(n("Value", value=1)))
    assert probes.CALLS == ["1", "1"]


async def test_database_of_a_newer_version_is_refused(start, tmp_path):
    (tmp_path / ".comfyd/1").mkdir(parents=True)
    sqlite3.connect(tmp_path / ".comfyd/1/jobs.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(Exception, match="a newer comfyd wrote it"):
        await start()
