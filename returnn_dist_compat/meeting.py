"""Ranks exchange notes through rank 0, over torch's rendezvous store.

Each step costs a rank a fixed number of messages, so the traffic is linear in the ranks. Notes are JSON.
Nothing here waits for a peer in the store: it may lack this package, and never answer. So a counter beside each key
says when it can be read. `compare_set` would do that in one call, but up to torch 2.3 it builds its result without
the GIL, which crashes Python 3.12, and can crash an older one that has a second thread.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any, Callable, Iterator

# Every version of this package writes `protocol/<rank>`, so that versions that cannot talk need not wait for
# each other. A change to the other keys, or to the notes, needs a new number.
PROTOCOL = 1
_ROOT = "returnn_dist_compat"
_DONE, _GIVEN_UP = "done", "given up"


class Incomplete(Exception):
    """Not every rank took part in a step. All those that did get this."""


class Meeting:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._step = 0
        # Store keys outlive a torchrun restart, and its restart count differs between hosts.
        # So rank 0 draws a token for each meeting, and all other keys lie under it.
        self._token: str | None = None
        self._seen: str | None = None

    @property
    def token(self) -> str | None:
        """Once the first step is complete: a prefix that is new, and the same on all ranks."""
        return self._token if self._step else None

    def exchange(self, note: Any, decide: Callable[[list[Any]], list[Any]], patience: float) -> Any:
        """Rank 0 turns the notes of all ranks into a reply for each. Returns this rank's reply."""
        ticks = self._ticks(patience)
        if not self._step:
            self._store.set(f"{_ROOT}/protocol/{self._rank}", str(PROTOCOL))
        absent = ""
        try:
            absent = self._follow(note, ticks) if self._rank else self._lead(note, decide, ticks)
        finally:
            # The first to settle a step settles it for all, so no rank acts on a step that another has given up.
            complete = self._settle(_GIVEN_UP) == _DONE
            self._step += complete
        if not complete:
            raise Incomplete(absent or "another rank gave up waiting")
        return json.loads(self._store.get(self._key(f"reply/{self._rank}", self._step - 1)))

    def give_up(self) -> None:
        """Spare the others the wait for a next step."""
        with contextlib.suppress(Exception):
            self._settle(_GIVEN_UP)

    def part(self) -> None:
        """Wait until all ranks are here. The first rank to exit may take the store, or its neighbours, with it."""
        with contextlib.suppress(RuntimeError):
            self._store.add(self._key("parted"), 1)
            for _ in self._ticks(5):
                if self._store.add(self._key("parted"), 0) >= self._size:
                    break
        if not self._rank:
            time.sleep(2 * self._longest_nap())

    def _lead(self, note: Any, decide: Callable[[list[Any]], list[Any]], ticks: Iterator[None]) -> str:
        if not self._step:
            self._token = os.urandom(8).hex()
            self._post(f"{_ROOT}/{PROTOCOL}/token", self._token)
        notes = [note]
        for _ in ticks:
            while len(notes) < self._size:
                text = self._peek(self._key(f"note/{len(notes)}"))
                if text is None:
                    break
                notes.append(json.loads(text))
            else:
                for rank, reply in enumerate(decide(notes)):
                    self._store.set(self._key(f"reply/{rank}"), json.dumps(reply))
                self._settle(_DONE)
                return ""
            if self._peek(self._key("state")) or self._went_on(len(notes)):
                break
        return f"rank {len(notes)} did not take part"

    def _follow(self, note: Any, ticks: Iterator[None]) -> str:
        if self._step:
            self._post(self._key(f"note/{self._rank}"), json.dumps(note))
        for _ in ticks:
            latest = self._seen if self._step else self._peek(f"{_ROOT}/{PROTOCOL}/token")
            if self._token and self._peek(self._key("state")):
                return ""
            if latest != self._seen:
                self._seen = self._token = latest
                if self._store.add(self._key(f"seat/{self._rank}"), 1) == 1:
                    self._post(self._key(f"note/{self._rank}"), json.dumps(note))
                else:  # taken by this rank in an earlier attempt, so the token is stale
                    self._token = None
            elif not self._token and self._went_on(0):
                return "rank 0 did not take part"
        return "not all ranks took part in time"

    def _went_on(self, rank: int) -> bool:
        """Whether a rank will never come: it speaks another protocol, or is connecting gloo already."""
        if self._step:
            return False
        if self._store.add(f"{_ROOT}/protocol/{rank}", 0) not in (0, PROTOCOL):
            return True
        # gloo's first key. A torch that renames it, or has no `check` (up to 2.2), only makes us wait for longer.
        return hasattr(self._store, "check") and bool(self._store.check([f"0//cpu//0/{rank}"]))

    def _settle(self, state: str) -> str:
        if not self._token:
            return _GIVEN_UP
        # Unlike in `_post`, the counter goes first, as it picks the writer. So a reader may wait for that one `set`.
        if self._store.add(self._key("state/posted"), 1) == 1:
            self._store.set(self._key("state"), state)
        return str(self._store.get(self._key("state")).decode())

    def _post(self, key: str, text: str) -> None:
        self._store.set(key, text)
        self._store.add(f"{key}/posted", 1)

    def _peek(self, key: str) -> str | None:
        return self._store.get(key).decode(errors="replace") if self._store.add(f"{key}/posted", 0) else None

    def _key(self, name: str, step: int | None = None) -> str:
        return f"{_ROOT}/{PROTOCOL}/{self._token}/{self._step if step is None else step}/{name}"

    def _longest_nap(self) -> float:
        return max(0.02, self._size / 2000)  # so that waiting ranks send the store a bounded number of requests

    def _ticks(self, seconds: float) -> Iterator[None]:
        deadline, nap = time.monotonic() + seconds, self._longest_nap() / 16
        yield
        while time.monotonic() < deadline:
            time.sleep(nap)
            nap = min(1.5 * nap, self._longest_nap())
            yield
