"""Ranks exchange notes through rank 0, over torch's rendezvous store.

Each step costs a rank a fixed number of messages, so the traffic is linear in the ranks. Notes are
JSON. Nothing here waits for a peer in the store: it may lack this package, or be dead. So a counter
beside each key says when it can be read. `compare_set` would do that in one call, but up to torch
2.3 it builds its result without the GIL, which crashes Python 3.12, and can crash an older one that
has a second thread.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any, Callable, Iterator, Mapping, NamedTuple

# Every version of this package writes `protocol/<rank>`, so that versions that cannot talk need not
# wait for each other. A change to the other keys, or to the notes, needs a new number.
PROTOCOL = 2
STEP_WAIT = 60  # seconds, once every rank is there
# Seconds for the rank that has claimed a step to say how it ends, which is its very next request.
_CLAIM_WAIT = 10
_NAP = 0.004  # seconds between two polls, in a small group
_ROOT = "returnn_dist_compat"
_TOKEN = f"{_ROOT}/{PROTOCOL}/token"
_DONE = 1  # the states of a step; 0 is open
_GIVEN_UP = 2
_LARGE_GROUP = 100  # ranks, which poll at their slowest from the start

Store = Any  # a torch.distributed.Store


class Replies(NamedTuple):
    """What rank 0 answers in one step."""

    common: object
    by_rank: Mapping[int, object] = {}  # in place of `common`, for these ranks


class Incomplete(Exception):
    """Not every rank took part in a step. All those that did get this."""


class PeerWentOn(Incomplete):
    """A rank will never take part: it speaks another protocol, or is connecting gloo already."""


class Exchange:
    """One rank's end of an exchange."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self.store = store
        self.rank = rank
        self.size = size
        self._step = 0
        # Together, the waiting ranks send the store a bounded number of requests.
        self._nap_of_the_others = max(_NAP, size / 2000)
        # Store keys outlive a torchrun restart, and its restart count differs between hosts.
        # So rank 0 draws a token for each exchange, and all other keys lie under it.
        self._token: str | None = None
        self._settled: dict[str, int] = {}  # by key; a step's state changes only once

    @property
    def token(self) -> str | None:
        """A prefix that is new, and the same on all ranks, once the first step is complete."""
        if not self._step:
            return None
        return self._token

    def step(
        self, note: object, decide: Callable[[list[Any]], Replies], timeout: float = STEP_WAIT
    ) -> Any:
        """Send a note, and return this rank's reply. Rank 0 turns all notes into replies."""
        if not self._step:
            self.store.set(f"{_ROOT}/protocol/{self.rank}", str(PROTOCOL))
        try:
            if self.rank:
                reason = self._send_note(note, timeout)
            else:
                reason = self._collect_notes(note, decide, timeout)
        finally:
            # The first to settle a step settles it for all, so no rank acts on a step that another
            # has given up.
            state = self._settle(_GIVEN_UP)
        if state != _DONE:
            raise reason or Incomplete("another rank gave up waiting")
        reply = self._read(self._key(f"reply/{self.rank}"))
        if reply is None:
            reply = self.store.get(self._key("reply"))
        self._step += 1
        return json.loads(reply)

    def first_objection(self, mine: str | None, timeout: float = STEP_WAIT) -> str | None:
        """Return the objection of the lowest rank that has one."""

        def decide(notes: list[str | None]) -> Replies:
            return Replies(next(filter(None, notes), None))

        found: str | None = self.step(mine, decide, timeout)
        return found

    def give_up(self) -> None:
        """Spare the others the wait for a next step."""
        with contextlib.suppress(Exception):
            self._settle(_GIVEN_UP)

    def leave_together(self) -> None:
        """Wait until all ranks are here.

        The first rank to exit may take the store, or its neighbours, with it.
        """
        with contextlib.suppress(RuntimeError):
            self.store.add(self._key("leaving"), 1)
            for _ in self._polls(5):
                if self.store.add(self._key("leaving"), 0) >= self.size:
                    break
        if not self.rank:
            time.sleep(0.04 + 2 * self._nap_of_the_others)

    def _collect_notes(
        self, note: object, decide: Callable[[list[Any]], Replies], timeout: float
    ) -> Incomplete | None:
        """Do rank 0's part of a step. Return why the step has failed, if it has."""
        if not self._step:
            self._token = os.urandom(8).hex()
            self._post(_TOKEN, self._token)
        notes = [note]
        for _ in self._polls(timeout):
            while len(notes) < self.size and (text := self._read(self._key(f"note/{len(notes)}"))):
                notes.append(json.loads(text))
            if len(notes) == self.size:
                replies = decide(notes)
                self.store.set(self._key("reply"), json.dumps(replies.common))
                for rank, reply in replies.by_rank.items():
                    self._post(self._key(f"reply/{rank}"), json.dumps(reply))
                self._settle(_DONE)
                return None
            if self._went_on(len(notes)):
                return PeerWentOn(f"rank {len(notes)} did not take part")
            if self._state():
                break
        return Incomplete(f"rank {len(notes)} did not take part")

    def _send_note(self, note: object, timeout: float) -> Incomplete | None:
        """Do another rank's part of a step. Return why the step has failed, if it has."""
        if self._step:
            self._post(self._key(f"note/{self.rank}"), json.dumps(note))
        seen = 0
        too_late_at = float("inf")
        for _ in self._polls(timeout):
            latest = seen if self._step else self.store.add(f"{_TOKEN}/posted", 0)
            if self._token and self._state():
                return None
            if latest != seen:
                seen = latest
                token = self.store.get(_TOKEN).decode(errors="replace")
                if token == self._token:  # we had read it before its counter rose
                    continue
                self._token = token
                # A step that was settled before we came belongs to an earlier attempt, perhaps one
                # with fewer ranks. If it was given up, it may also be this attempt's, and then no
                # other will come.
                settled = self._state()
                if settled == _GIVEN_UP:
                    too_late_at = time.monotonic() + STEP_WAIT
                else:
                    too_late_at = float("inf")
                if settled:
                    self._token = None
                else:
                    self._post(self._key(f"note/{self.rank}"), json.dumps(note))
            elif not self._token and self._went_on(0):
                return PeerWentOn("rank 0 did not take part")
            elif time.monotonic() > too_late_at:
                break
        return Incomplete("not all ranks took part in time")

    def _went_on(self, rank: int) -> bool:
        """Say whether a rank will never take part, as it has another protocol or no package."""
        if self._step:
            return False
        if self.store.add(f"{_ROOT}/protocol/{rank}", 0) not in (0, PROTOCOL):
            return True
        # gloo's first key. A torch that renames it, or has no `check` (up to 2.2), only makes us
        # wait for longer. If this rank's own is there too, both are left from an earlier group.
        if not hasattr(self.store, "check") or not self.store.check([f"0//cpu//0/{rank}"]):
            return False
        return not self.store.check([f"0//cpu//0/{self.rank}"])

    def _state(self) -> int:
        """Return how this step has ended, or 0 while it is open."""
        key = self._key("state")
        if not self._settled.get(key):
            self._settled[key] = self.store.add(key, 0)
        return self._settled[key]

    def _settle(self, wanted: int) -> int:
        """End this step as `wanted`, unless another rank was first. Return how it has ended."""
        if not self._token:
            return _GIVEN_UP
        for _ in self._polls(_CLAIM_WAIT):
            if state := self._state():
                return state
            if self.store.add(self._key("claims"), 1) == 1:
                return int(self.store.add(self._key("state"), wanted))
        return _GIVEN_UP  # the rank that claimed the step has died

    def _post(self, key: str, text: str) -> None:
        """Write a key, and raise the counter that says that it can be read."""
        self.store.set(key, text)
        self.store.add(f"{key}/posted", 1)

    def _read(self, key: str) -> str | None:
        """Return the text of a key, or None if it has not been posted. This never waits."""
        if not self.store.add(f"{key}/posted", 0):
            return None
        return str(self.store.get(key).decode(errors="replace"))

    def _key(self, name: str) -> str:
        return f"{_ROOT}/{PROTOCOL}/{self._token}/{self._step}/{name}"

    def _polls(self, seconds: float) -> Iterator[None]:
        """Yield at once, and then after ever longer naps, until the time is up."""
        longest = self._nap_of_the_others if self.rank else _NAP
        deadline = time.monotonic() + seconds
        nap = longest / 16 if self.size < _LARGE_GROUP else longest
        yield
        while time.monotonic() < deadline:
            time.sleep(nap)
            nap = min(1.5 * nap, longest)
            yield
