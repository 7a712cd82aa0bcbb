"""Gives each key a small number, which the native side can hold in its place."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Numbering(Generic[Key]):
    def __init__(self) -> None:
        self.keys: list[Key] = []
        self._numbers: dict[Key, int] = {}
        self._lock = threading.RLock()

    def number(self, key: Key) -> int:
        with self._lock:
            if key not in self._numbers:
                self._numbers[key] = len(self.keys)
                self.keys.append(key)
            return self._numbers[key]
