"""Brings what users do in their pages from viser's thread to the view's thread."""

import collections
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import viser

MOST_EVENTS = 1000
NONE = "(none)"  # no topic or vehicle can have this name


class Inbox:
    """The queue of the pages' events."""

    def __init__(self) -> None:
        self._events: collections.deque[Callable[[], object]] = collections.deque(maxlen=MOST_EVENTS)

    def put(self, event: Callable[[], object]) -> None:
        self._events.append(event)

    def callback(self, handle: Callable[[Any], object]) -> Callable[[Any], Coroutine[Any, Any, None]]:
        """A callback for viser that queues the event for `handle`."""

        # viser runs coroutines in the order of their events, and plain functions in a pool of threads.
        async def queue(event: Any) -> None:
            if event.client is not None:  # else the view itself has set a value
                self.put(lambda: handle(event))

        return queue

    def value_callback(self, handle: Callable[[str], object]) -> Callable[[Any], Coroutine[Any, Any, None]]:
        """As `callback`, but `handle` gets the value that the control had at the event."""

        async def queue(event: Any) -> None:
            value = event.target.value
            await self.callback(lambda _: handle(value))(event)

        return queue

    def handle_events(self) -> None:
        for _ in range(len(self._events)):
            self._events.popleft()()


class Choice:
    """A drop-down list whose options come and go. The user's choice comes back when its option does."""

    def __init__(self, gui: viser.GuiApi, inbox: Inbox, label: str) -> None:
        self.value = NONE
        self._options: tuple[str, ...] = (NONE,)
        self._shown = NONE
        self._chosen: str | None = None
        self._dropdown: Any = gui.add_dropdown(label, self._options)
        self._dropdown.on_update(inbox.value_callback(self._choose))

    def _choose(self, option: str) -> None:
        self._chosen = self._shown = option

    def offer(self, options: Sequence[str], default: str | None = None) -> str:
        """Set the options, and return the one that counts: the user's, the default, or else the first."""
        offered = tuple(options) or (NONE,)
        self.value = next((name for name in (self._chosen, default) if name and name in offered), offered[0])
        if (offered, self.value) != (self._options, self._shown):
            self._options, self._shown = offered, self.value
            self._dropdown.options, self._dropdown.value = offered, self.value
        return self.value
