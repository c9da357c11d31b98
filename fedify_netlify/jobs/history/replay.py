"""Pairs the entries of a job's history with the calls that its code makes. No I/O.

Under the code that recorded it, the next entry always finds a call at its own place. After a
deploy it may not. Then the first entry that fits some call is taken, and those before it are
passed: only a call with the very same data can still have one.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import MISSING

from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.jobs.history import entries
from fedify_netlify.jobs.history.calls import Call
from fedify_netlify.jobs.history.digests import of_arguments
from fedify_netlify.jobs.history.entries import Identity, identity

Answered = tuple[Call, HistoryEntry]
_Key = tuple[object, ...]


class Replay:
    def __init__(self, stored: Sequence[HistoryEntry], code: str) -> None:
        self._code = code
        self._ordered = entries.in_order(stored)
        self._cursor = 0
        self._ahead: Counter[_Key] = Counter()
        """Counts the entries from the cursor on, under each of their keys."""
        for _, entry in self._ordered:
            self._ahead.update(_keys_of(entry))
        self._paired: dict[Identity, Call] = {}
        self._unpaired: dict[_Key, dict[Call, None]] = defaultdict(dict)
        self._open_names: Counter[_Key] = Counter()
        self._passed: dict[Identity, list[int]] = defaultdict(list)
        self._passed_by_key: dict[_Key, list[Identity]] = defaultdict(list)
        self._claimed: list[int] = []
        """A heap of the passed entries that a later call has turned out to want."""
        self._given_away: set[_Key] = set()
        self._timed_out = {identity(e) for _, e in self._ordered if entries.is_timeout(e)}
        self.held_until = 0
        """No new step may start before this: the end of a sleep that a deploy has made longer."""

    @property
    def position(self) -> int | None:
        """The index of the next entry, or None once all are handed or passed."""
        return self._ordered[self._cursor].index if self._cursor < len(self._ordered) else None

    def may_answer(self, call: Call) -> bool:
        return self._ahead[_name(call)] > 0

    def add(self, call: Call) -> None:
        self._open_names[_name(call)] += 1
        if self._claim_passed(call):
            return
        if _data(call) in self._given_away and not self._ahead[_data(call)]:
            raise DoNotRetry(
                f"Since a deploy, an earlier call of the step {call.name!r} has been given this "
                "call's result. Give the step that is new a name of its own, and retry the job."
            )
        if self.position is not None:
            for key in (_name(call), _data(call), _place(call)):
                self._unpaired[key][call] = None

    def close(self, call: Call) -> None:
        """A call that the code has cancelled keeps its place, for the entry that says so."""
        self._open_names[_name(call)] -= 1
        self._withdraw(call, (_name(call), _data(call)))

    def withdraw(self, call: Call) -> None:
        """For a call that has gone live."""
        self._withdraw(call, (_name(call), _data(call), _place(call)))

    def next(self) -> Answered | None:
        """The next entry, if there is no doubt whose it is."""
        if self._claimed:
            entry = self._ordered[heapq.heappop(self._claimed)].entry
            return self._paired[identity(entry)], entry
        if self.position is None:
            return None
        entry = self._ordered[self._cursor].entry
        call = self._surely(entry)
        return self.take(self._cursor, call) if call else None

    def search(self) -> tuple[int, Call] | None:
        """The first entry that fits any call. For when the code has no other call to make."""
        if self.position is None or not any(self._ahead[name] for name in +self._open_names):
            return None
        for at in range(self._cursor, len(self._ordered)):
            entry = self._ordered[at].entry
            if call := self._surely(entry) or self._likeliest(entry, at):
                return at, call
        return None

    def passes_over_some(self, at: int) -> bool:
        return at > self._cursor

    def take(self, at: int, call: Call) -> Answered:
        for passed in range(self._cursor, at):
            self._pass(passed)
        self._cursor, entry = at + 1, self._ordered[at].entry
        self._ahead.subtract(_keys_of(entry))
        if call.entry is None:
            self._check_arguments(call, entry)
            self._pair(call, entry)
            self._passed.pop(identity(entry), None)
        self.held_until = self._real_end(call, entry)
        return call, entry

    def _real_end(self, call: Call, entry: HistoryEntry) -> int:
        """Unless the history goes on to fit, this call may be another sleep than the one ended."""
        has_lengths = call.kind == "sleep" and call.digest.isdigit() and entry.digest.isdigit()
        if not has_lengths or entry.ended_at is MISSING or entry.outcome == "cancelled":
            return 0
        is_longer = entry.code != self._code and int(call.digest) > int(entry.digest)
        is_alone = self._open_names.total() == 1
        return entry.started_at + int(call.digest) if is_longer and is_alone else 0

    def _surely(self, entry: HistoryEntry) -> Call | None:
        if call := self._paired.get(identity(entry)):
            return call
        there = self._at(_place(entry))
        return _first(c for c in there if c.digest == entry.digest and self._may_have(c, entry))

    def _likeliest(self, entry: HistoryEntry, at: int) -> Call | None:
        """By its data, else by its turn among the calls of its name, else by its place."""
        there = _first(self._at(_place(entry)))
        if there and entry.kind in ("sleep", "timer") and not self._ahead[_data(there)]:
            # Its length is random, or was worked out from the time.
            return there
        if not (entry.kind == "timer" and entry.code == self._code):
            alike = (c for c in self._at(_data(entry)) if not self._ahead[*_place(c), c.digest])
            if call := _first(c for c in alike if self._may_have(c, entry)):
                return call
        there = _first(c for c in self._at(_place(entry)) if self._is_free(c, entry))
        if not self._may_go_by_name(entry, at):
            return there
        free = [c for c in self._at(_name(entry)) if self._is_free(c, entry)]
        # 0.2.0 kept a call's count as its number.
        counted = (c for c in free if c.count == given(entry.count, entry.number))
        if call := _first(counted if entry.kind == "step" else ()) or there:
            return call
        free = [call for call in free if not self._ahead[_place(call)]]
        if entry.kind == "step" and len(free) > 1:
            raise DoNotRetry(
                f"Since a deploy, a recorded result of the step {entry.name!r} could be that of "
                "any of several calls. Give it back its function and arguments, and retry the job."
            )
        return _first(free)

    def _is_free(self, call: Call, entry: HistoryEntry) -> bool:
        """Not if an entry with its very data is to come, as when a loop's items changed order."""
        has_its_own = call.kind == "step" and self._ahead[*_data(call), entry.code] > 0
        return not has_its_own and self._may_have(call, entry)

    def _may_have(self, call: Call, entry: HistoryEntry) -> bool:
        """The timeout of a wait that a deploy has removed must not end the next wait."""
        if entry.code == self._code or identity(entry) not in self._timed_out:
            return True
        return _timeout(call) == _timeout(entry) or not self._ahead[_timeout(call)]

    def _may_go_by_name(self, entry: HistoryEntry, at: int) -> bool:
        if entry.kind == "sleep":
            # Sleeps have no names, and a random length is usual. Only their order tells.
            return entry.place is MISSING or (at == self._cursor and not self._passed)
        return entry.kind != "timer" and entry.code != self._code

    def _check_arguments(self, call: Call, entry: HistoryEntry) -> None:
        is_same = call.kind != "step" or of_arguments(call.digest) == of_arguments(entry.digest)
        if entry.code == self._code and not (is_same and call.subject == given(entry.subject, "")):
            raise DoNotRetry(
                f"The step {call.name!r} has another function, other arguments or other variables "
                "than when it was recorded, though the code is the same. Get what can change, such "
                "as the time or the rows of a query, from an earlier step."
            )
        if not is_same:
            self._given_away.add(_data(entry))

    def _pair(self, call: Call, entry: HistoryEntry) -> None:
        self.withdraw(call)
        call.entry, self._paired[identity(entry)] = entry, call

    def _pass(self, at: int) -> None:
        entry = self._ordered[at].entry
        self._ahead.subtract(_keys_of(entry))
        self._passed[identity(entry)].append(at)
        # The end of a wait that a deploy has removed must not end another.
        has_data = entry.kind == "step" or entry.value is not MISSING
        self._passed_by_key[_data(entry) if has_data else _place(entry)].append(identity(entry))

    def _claim_passed(self, call: Call) -> bool:
        for key in (_data(call), _place(call)):
            identities = self._passed_by_key.get(key, [])
            while identities:
                if passed := self._passed.pop(identities.pop(0), None):
                    self._pair(call, self._ordered[passed[0]].entry)
                    for at in passed:
                        heapq.heappush(self._claimed, at)
                    return True
        return False

    def _at(self, key: _Key) -> Iterable[Call]:
        return self._unpaired.get(key, ())

    def _withdraw(self, call: Call, keys: Iterable[_Key]) -> None:
        for key in keys:
            if calls := self._unpaired.get(key):
                calls.pop(call, None)


def _name(of: Call | HistoryEntry) -> _Key:
    return of.kind, of.name


def _data(of: Call | HistoryEntry) -> _Key:
    return "data", of.kind, of.name, of.digest


def _place(of: Call | HistoryEntry) -> _Key:
    return "place", of.kind, of.name, given(of.place, None)


def _timeout(of: Call | HistoryEntry) -> _Key:
    until = given(of.until, None)
    return "timeout", of.kind, of.name, until and round((until - of.started_at) / 1000)


def _keys_of(entry: HistoryEntry) -> Iterator[_Key]:
    yield from (_name(entry), _data(entry), _place(entry), _timeout(entry))
    yield (*_data(entry), entry.code)
    yield (*_place(entry), entry.digest)


def _first(calls: Iterable[Call]) -> Call | None:
    return next(iter(calls), None)
