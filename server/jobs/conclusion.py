"""Turns the end of a run into what the history and the job lists record."""

from typing import Any

from server.events.frames import Event
from server.jobs.store import Conclusion, Status
from server.workers.interface import Ended

STATUSES: dict[str, Status] = {
    "execution_success": "completed",
    "execution_error": "failed",
    "execution_interrupted": "cancelled",
}
MEDIA_KEYS = ("images", "video", "audio", "3d")
MODEL_SUFFIXES = (".obj", ".fbx", ".gltf", ".glb", ".usdz")
TEXT_SUFFIXES = (".txt", ".md", ".json", ".csv")
PREVIEW_CHARACTERS = 1024


def conclude(opening: list[Event], ended: Ended) -> Conclusion:
    status, messages = STATUSES[ended.closing.type], [*opening, ended.closing]
    succeeded = status == "completed"
    start, end = messages[0].data["timestamp"], ended.closing.data["timestamp"]
    state = {
        "status_str": "success" if succeeded else "error",
        "completed": succeeded,
        "messages": [[event.type, event.data] for event in messages],
    }
    summary = {
        "execution_start_time": start,
        "execution_end_time": end,
        "execution_error": ended.closing.data if status == "failed" else None,
        **summarise_outputs(ended.outputs),
    }
    return Conclusion(status, {"outputs": ended.outputs, "status": state, "meta": ended.meta}, summary, end - start)


def summarise_outputs(outputs: dict[str, Any]) -> dict[str, Any]:
    shown = [(node_id, key, item) for node_id, ui in outputs.items() for key, items in ui.items() for item in items]
    files = [{"mediaType": key, **item, "nodeId": node_id} for node_id, key, item in shown if isinstance(item, dict)]
    previewable = [file for file in files if is_media(file) or has_suffix(file, TEXT_SUFFIXES)]
    texts = (
        {"content": str(item)[:PREVIEW_CHARACTERS], "nodeId": node_id, "mediaType": key}
        for node_id, key, item in shown
        if key == "text"
    )
    best = min(previewable, key=lambda file: (not is_media(file), file.get("type") != "output"), default=None)
    return {
        "outputs_count": len(files),
        "previewable_outputs_count": len(previewable),
        "preview_output": best or next(texts, None),
    }


def is_media(file: dict[str, Any]) -> bool:
    is_playable = str(file.get("format")).startswith(("video/", "audio/"))
    return file["mediaType"] in MEDIA_KEYS or is_playable or has_suffix(file, MODEL_SUFFIXES)


def has_suffix(file: dict[str, Any], suffixes: tuple[str, ...]) -> bool:
    return str(file.get("filename")).lower().endswith(suffixes)
