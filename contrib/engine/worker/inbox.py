"""The driver sends a running task people's messages from the web view, and tells it when to go on after a `yield`."""

import collections
import queue
from typing import Any

import luigi

from contrib.engine.worker.messages import Link, Order, Resume, Status, UserMessage


class Inbox:
    """This is Luigi's `scheduler_messages`, so it acts as a queue."""

    def __init__(self, order: Order, link: Link) -> None:
        self._order, self._link = order, link
        self._messages: collections.deque[UserMessage] = collections.deque()

    def await_resume(self) -> bool:
        """Wait at a `yield`. Return False if the attempt must give up its slot."""
        while isinstance(reply := self._link.receive(wait=True), UserMessage):
            self._messages.append(reply)
        return isinstance(reply, Resume)

    def _fetch(self, *, wait: bool) -> None:
        while isinstance(reply := self._link.receive(wait=wait and not self._messages), UserMessage):
            self._messages.append(reply)

    def empty(self) -> bool:
        self._fetch(wait=False)
        return not self._messages

    def get(self, block: bool = True) -> Any:
        self._fetch(wait=block)
        if not self._messages:
            raise queue.Empty
        message = self._messages.popleft()
        return luigi.worker.SchedulerMessage(self, self._order.key, message.id, message.content)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def add_scheduler_message_response(self, key: str, message: str, response: Any) -> None:
        self._link.send(Status(self._order.tag, "response", [message, response]))
