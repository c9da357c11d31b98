"""Checks the six promises of docs/reference/ordering.md against the history, at every step."""

import json
import math

from fedify_netlify.ordering.ledger import GAP_PREFIX
from tests.simulation.history import Key, Message, Run, claim_in, released_in
from tests.simulation.loop import current_process, now
from tests.simulation.markers import Markers
from tests.simulation.platform import current_invocation
from tests.simulation.schedules import KEYS

_MOST_RECORD_BYTES = 4096
_CLOCKS_DIFFER = 10
_LOGGED = ("ran", "head", "handOvers")
_TIMELY = ("succeed", "be slow")


class Promises:
    def __init__(self, world):
        self._world = world
        self._max_retries = world.schedule.max_retries
        self._messages = []
        self._gap_timeout = world.schedule.gap_timeout
        self.markers = Markers(world, self._messages)
        self.keys = {name: Key(name) for name in KEYS}

    def _require(self, holds, promise, complaint, *about):
        if not holds:
            self._world.fail(f"{promise}: {complaint.format(*about)}")

    def new_message(self, send, behaviour):
        self._messages.append(message := Message(self.keys[send.key], behaviour))
        if send.producer == "typescript" or "be malformed" in send.behaviours:
            message.has_secret_delay = bool(send.delay)
        else:
            message.due = now() + send.delay
        kind = "nonsense" if behaviour == "be malformed" else "task"
        return {"type": kind, "id": len(self._messages) - 1}

    def sent(self, envelope):
        message, sequence = self._messages[envelope["message"]["id"]], envelope["orderingSequence"]
        known = message.key.messages.setdefault(sequence, message)
        self._require(known is message, "promise 1", "{} shares its sequence", known)
        message.sequence = sequence
        return message

    def _is_doomed(self, message):
        return (
            message.behaviour == "be malformed"
            or message.ended_in("refusal")
            or message.setbacks > self._max_retries
        )

    def _is_over(self, key, sequence):
        message = key.messages.get(sequence)
        if sequence in key.released:
            return True
        return bool(message and message.reached) and (
            message.ended_in("success") or self._is_doomed(message)
        )

    def run_starts(self, message_id):
        message, invocation = self._messages[message_id], current_invocation.get()
        key, require = message.key, self._require
        self._world.note("run", "start", message)
        for run in key.runs:
            # Only code that cannot be stopped, and then lost touch with the store, may overlap.
            excused = run.claim_lapsed and (
                run.message.behaviour == "overrun" or self._was_blocked(run.invocation)
            )
            require(run.outcome or excused, "promise 1", "{} overlaps {}", message, run.message)
            in_order = run.message.sequence <= message.sequence
            require(in_order, "promise 1", "{} runs after {}", message, run.message)
        for earlier in range(1, message.sequence):
            require(self._is_over(key, earlier), "promise 1", "{} overtakes {}", message, earlier)
        released = key.released.get(message.sequence, math.inf)
        require(released >= invocation.started, "promise 1", "{} runs though skipped", message)
        for run in message.runs:
            may_repeat = run.outcome not in ("success", "refusal") or run.claim_lapsed
            require(may_repeat, "promise 2", "{} runs again after its {}", message, run.outcome)
        attempts_left = len(message.runs) <= self._max_retries
        require(attempts_left, "promise 2", "{} runs more often than allowed", message)
        message.note_race(invocation.event)
        run = Run(message, invocation)
        key.runs.append(run)
        message.runs.append(run)
        return run

    def _was_blocked(self, invocation):
        return invocation.process.blocked_until >= invocation.started

    def run_ends(self, run, outcome):
        self._world.note("run", outcome, run.message)
        run.outcome = outcome
        cut_short = outcome == "failure" and run.message.behaviour in _TIMELY
        cut_short = cut_short and not self._was_blocked(run.invocation)
        self._require(not cut_short, "promise 3", "{} was not given its time", run.message)

    def decided(self, invocation, verdict):
        event, require = invocation.event, self._require
        message, key = event.message, event.message.key
        if verdict.kind == "retry":
            earned = invocation.attempt < message.setbacks
            require(earned, "promise 3", "{} loses an attempt without failing", message)
        elif verdict.kind == "dead-letter":
            earned = self._is_doomed(message) or message.sequence in key.released
            require(earned, "promise 2", "{} is given up too early", message)
        elif verdict.kind == "sleep" and verdict.delay is None:
            troubled = invocation.process.was_held_up_since(invocation.started)
            has_cause = troubled or key.claimed_until >= invocation.started
            require(has_cause, "promise 4", "{} sleeps for no cause: {}", message, verdict.reason)

    def killed_for_good(self, event):
        """The function was killed on the event's last attempt."""
        key = event.message.key
        if event.message is self._world.platform.sweeps:
            for key in self.keys.values():
                key.orphaned = True
            return
        claim = claim_in(key.record)
        is_known = claim and claim["last"] and key.claim_holder is event.invocation
        is_known = is_known and key.record["head"]["sequence"] == event.message.sequence
        # Only a kill outside the user's code may leave work for an operator.
        for run in key.runs:
            was_running = run.invocation is event.invocation and run.outcome == "killed"
            self._require(is_known or not was_running, "promise 5", "{} dies unseen", event.message)
        if not is_known or event.message.sequence in key.parked:
            key.orphaned = event.message.died_unseen = True

    def gap_found(self, key, sequence):
        """A producer that is cancelled, but lives on, leaves none."""
        message = key.messages.get(sequence)
        has_cause = self._world.network.faults or (message and message.has_secret_delay)
        self._require(has_cause, "promise 5", "{}{} is a gap for no cause", key.name, sequence)

    def _timed_out(self, gap):
        key, require = self.keys[gap["orderingKey"]], self._require
        self._world.note("store", "gap", key.name, gap["first"], gap["last"])
        require(self._gap_timeout, "promise 5", "a gap is released with no timeout set")
        for sequence in range(gap["first"], gap["last"] + 1):
            message = key.messages.get(sequence)
            due = max(key.reserved[sequence], message.due if message else 0)
            is_overdue = now() + _CLOCKS_DIFFER >= due + (self._gap_timeout or 0)
            require(is_overdue, "promise 6", "{}{} is released too soon", key.name, sequence)
            self.gap_found(key, sequence)
            key.timed_out.add(sequence)

    def stored(self, name, before, after):
        if name[:2] == GAP_PREFIX:
            self._timed_out(after)
        for key in self.keys.values():
            if name == key.state_key:
                self._state_written(key, before, after)
            elif name == key.record_key:
                self._record_written(key, before, after)
            elif name[:-1] == key.parked_prefix:
                self._world.note("store", "park" if after else "unpark", key.name, name[-1])
                key.parked[int(name[-1])] = current_invocation.get()
                if after is None:
                    del key.parked[int(name[-1])]
        self.check_step()

    def _state_written(self, key, before, after):
        self._world.note("store", "state", key.name, after)
        key.state = after
        self._require(
            after.keys() == {"nextSequence", "completedSequence", "cancelledSequences"}
            and released_in(before) <= released_in(after),
            "the shared state",
            "{} became {}",
            before,
            after,
        )
        for sequence in range(len(key.reserved) + 1, after["nextSequence"]):
            key.reserved[sequence] = now()
        for sequence in sorted(released_in(after) - released_in(before)):
            if current_process.get().role != "consumer" or sequence in key.timed_out:
                key.released[sequence] = now()
            is_over = self._is_over(key, sequence)
            self._require(is_over, "promise 5", "{}{} is not waited for", key.name, sequence)

    def _record_written(self, key, before, after):
        self._world.note("store", "record", key.name, {n: after[n] for n in _LOGGED if n in after})
        key.record = after
        old, new = claim_in(before), claim_in(after)
        if (old and old["token"]) == (new and new["token"]):
            return
        writer, holder = current_invocation.get(), key.claim_holder
        if old and (writer is not holder or holder.process.clock.now() * 1000 > old["expiresAt"]):
            self._claim_lapsed(key.messages[before["head"]["sequence"]], holder)
        key.claim_holder = writer if new else None
        key.claimed_until = math.inf if new else now()

    def _claim_lapsed(self, message, holder):
        process = holder.process
        has_cause = process.dead or process.had_trouble_since(holder.started)
        # A blocked loop may lose a claim just before or after a run, but never during one.
        is_running = any(run.invocation is holder and not run.outcome for run in message.runs)
        has_cause = has_cause or (self._was_blocked(holder) and not is_running)
        self._require(has_cause, "promise 1", "a healthy process loses its claim on {}", message)
        self._world.note("claim", "lapsed", message)
        message.lapsed_claims += 1
        for run in message.runs:
            run.claim_lapsed |= run.invocation is holder

    def check_step(self):
        require = self._require
        for key in self.keys.values():
            if not key.messages:
                continue
            events = key.events
            for message in key.messages.values():
                if message.reached and not message.events and not message.is_settled:
                    require(message.sequence in key.parked, "promise 2", "{} is lost", message)
                    watched = (
                        key.orphaned
                        or self._world.platform.sweeps.events
                        or any(event.reached for event in events)
                    )
                    require(watched, "promise 4", "no event will look at {} again", message)

    def check_at_rest(self):
        """Nothing is under way, so only the scheduler could start anything."""
        for key in self.keys.values():
            if self._world.network.faults or key.left_to_the_sweep:
                continue
            sequence = 1
            while self._is_over(key, sequence):
                sequence += 1
            head = key.messages.get(sequence)
            waits = head and head.reached and not head.runs
            self._require(not waits, "promise 3", "{} waits for the scheduler", head)

    def check_idle(self):
        entries, require = self._world.entries, self._require
        for key in self.keys.values():
            for sequence, writer in key.parked.items():
                # Nothing tidies up after an invocation that outlived its event and then failed.
                process = writer.process
                excused = writer.abandoned and (
                    process.dead or process.was_held_up_since(writer.started)
                )
                require(excused, "an idle key", "{}{} is still parked", key.name, sequence)
            size = len(json.dumps(key.record))
            require(size <= _MOST_RECORD_BYTES, "an idle key", "its record takes {} bytes", size)
        known = {name for key in self.keys.values() for name in (key.state_key, key.record_key)}
        for name in entries.texts.keys() - known:
            has_an_end = name[1] in ("dead-letter", "parked", "due", "gap", "taskDeduplication")
            # A booking is left by a killed sweep, or by one that was killed as it booked.
            has_an_end |= name[1] == "owed" and bool(self._world.network.faults)
            require(has_an_end, "an idle key", "{} is left", name)
        world = self._world
        is_calm = not world.network.faults and "duplicate" not in world.schedule.disturbances
        for message in self._messages:
            if message.dead_letters + bool(message.ended_in("success")) > 1:
                world.note("outcome", "a spare dead letter", message)
                is_skipped = message.sequence in message.key.released
                raced = message.raced and (is_skipped or message.ended_in("refusal"))
                excused = not is_calm or raced or (is_skipped and message.ended_in("failure"))
                require(excused, "promise 2", "{} has a spare dead letter", message)
            require(message.is_settled or not message.reached, "promise 2", "{} is lost", message)
