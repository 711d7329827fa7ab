"""An application that some program hosts."""
from collections.abc import Callable

from ._consumer import Consumer
from ._entity import Entity
from ._handle import Handle
from ._resource import Resource
from ._view import View


class App(Resource):
    """From Bus.app. Nothing is checked until the first call, and calls keep trying until their
    timeout while no node hosts it."""

    def __init__(self, handle: Handle, subscribe: Callable[..., Consumer]) -> None:
        """Not for applications. `subscribe` is Bus.consumer, which keeps the bus open."""
        super().__init__(handle)
        self.name = handle.name
        self._subscribe = subscribe

    def entity(self, type: str, id: str) -> Entity:
        return Entity(self._handle, self, type, id)

    def view(self, name: str) -> View:
        return View(self._handle, self, name, self._subscribe)
