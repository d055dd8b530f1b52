"""Following server-sent events as they pass."""

from abc import ABC, abstractmethod

from effort_router.core.messages import Body


class Stream(ABC):
    """Once the last event has come, `whole` is the reply as if it had not been streamed."""

    def __init__(self) -> None:
        self.whole: Body | None = None
        self.answering = False  # text or a call has begun, and not only reasoning
        self._partial = bytearray()
        self._lines: list[bytearray] = []

    @abstractmethod
    def on_event(self, data: bytes) -> None: ...

    def only_usage(self, data: bytes) -> bool:
        """Whether this event is there only because usage was asked for."""
        return False

    def feed(self, chunk: bytes) -> bytes:
        """Returns the events that this chunk completes, byte for byte, but for those that hold only usage."""
        self._partial += chunk
        if b"\n" not in chunk:
            return b""
        *lines, self._partial = self._partial.split(b"\n")
        completed = []
        for line in lines:
            self._lines.append(line)
            if not line.strip():
                completed.append(self._close_event(b"\n"))
        return b"".join(completed)

    def end(self) -> bytes:
        """The server has closed the stream in good order. Returns what `feed` has not."""
        self._lines.append(self._partial)
        self._partial = bytearray()
        return self._close_event(b"")

    def _close_event(self, ending: bytes) -> bytes:
        lines, self._lines = self._lines, []
        data = b"\n".join([line[len(b"data:") :].strip() for line in lines if line.startswith(b"data:")])
        try:
            if data:
                self.on_event(data)
            if self.only_usage(data):
                return b""
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            pass  # an event of the wrong shape is for the caller to judge
        return b"\n".join(lines) + ending
