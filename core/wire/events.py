"""Following server-sent events as they pass."""

from abc import ABC, abstractmethod

from effort_router.core.messages import Body


class Stream(ABC):
    """Once the last event has come, `whole` is the reply as if it had not been streamed."""

    def __init__(self) -> None:
        self.whole: Body | None = None
        self._partial = bytearray()
        self._data: list[bytes] = []

    @abstractmethod
    def on_event(self, data: bytes) -> None: ...

    def feed(self, chunk: bytes) -> None:
        self._partial += chunk
        if b"\n" not in chunk:
            return
        *lines, self._partial = self._partial.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(bytes(line.removeprefix(b"data:")).strip())
            elif self._data and not line.strip():
                data, self._data = b"\n".join(self._data), []
                self.on_event(data)

    def end(self) -> None:
        """The server has closed the stream in good order."""
        self.feed(b"\n\n")
