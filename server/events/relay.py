"""Passes the events of running prompts to the clients that queued them."""

from dataclasses import dataclass, field

from server.events.frames import Event, Frame
from server.events.hub import Hub


@dataclass
class Channel:
    client_id: str | None
    workflow_id: str | None
    held: list[Frame] = field(default_factory=list)
    executing: Event | None = None


class Relay:
    """The editor follows one prompt at a time, so a prompt's events wait until its client's earlier one has ended."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._channels: dict[str, Channel] = {}

    def open(self, prompt_id: str, client_id: str | None, workflow_id: str | None) -> None:
        """With a `workflow_id` on its events, an editor that was reloaded meanwhile knows which tab they are for."""
        self._channels[prompt_id] = Channel(client_id, workflow_id)

    def send(self, prompt_id: str, frame: Frame) -> None:
        channel = self._channels[prompt_id]
        if isinstance(frame, Event):
            if channel.workflow_id:
                frame = Event(frame.type, {**frame.data, "workflow_id": channel.workflow_id})
            if frame.type == "executing":
                channel.executing = frame
        if self._oldest(channel.client_id) is channel:
            self._hub.send(channel.client_id, frame)
        else:
            channel.held.append(frame)

    def close(self, prompt_id: str) -> None:
        if following := self._oldest(self._channels.pop(prompt_id).client_id):
            for frame in following.held:
                self._hub.send(following.client_id, frame)
            following.held.clear()

    def executing(self, client_id: str) -> Event | None:
        """Where the client's prompt is, for a socket that connects in the middle of it."""
        channel = self._oldest(client_id)
        return channel.executing if channel else None

    def _oldest(self, client_id: str | None) -> Channel | None:
        return next((channel for channel in self._channels.values() if channel.client_id == client_id), None)
