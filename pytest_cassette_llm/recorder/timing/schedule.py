"""This module holds a replayed step back until those that were recorded before it have been given.

It waits for order and never for time, so a replay is as fast as the app. If the step that is due
doesn't come, because the app has changed, it is passed over once the waiting call has waited as
long as it took live.
"""

import threading
from collections.abc import Sequence

from pytest_cassette_llm.cassette.model import Exchange
from pytest_cassette_llm.recorder.timing.waiting import Waiter

_LEAST_PATIENCE = 0.5
"""A local server may answer in less time than a busy machine takes to start a thread."""


class Schedule:
    """The moments at which the calls of a recording made a step, and which of them are past."""

    def __init__(self, recordings: Sequence[Exchange]) -> None:
        timings = {each: each.timing for each in recordings if each.timing}
        if not any(timing.caller for timing in timings.values()):
            timings = {}  # The calls were made one after another, so none of them ever waits.
        self._moments = {each: timing.moments() for each, timing in timings.items()}
        steps = [(moment, each) for each, moments in self._moments.items() for moment in moments]
        self._steps = sorted(dict.fromkeys(steps), key=lambda step: step[0])
        self._places = {step: place for place, step in enumerate(self._steps)}
        self._lock = threading.RLock()
        self._due = 0
        self._given: set[int] = set()
        self._waiting: dict[int, Waiter] = {}
        self._on_a_timer: set[Exchange] = set()

    def holds(self, recording: Exchange) -> bool:
        """Return whether this call's steps must keep to the schedule."""
        return recording in self._moments

    def is_due(self, recording: Exchange, moment: int) -> bool:
        """Return whether every step before this one has been given."""
        return self._places.get((moment, recording), 0) <= self._due

    async def until_due(self, recording: Exchange, moment: int, waiter: Waiter) -> None:
        """Return when this step is due, or when the one that is due seems never to come."""
        assert recording.timing
        place = self._places[moment, recording]
        patience = max(recording.timing.ended / 1000, _LEAST_PATIENCE)
        self._waiting[place] = waiter
        try:
            while self._due < place:
                due = self._due
                woken = await waiter.wait(patience)
                if not woken and self._due == due and self._steps[due][1] not in self._on_a_timer:
                    self._pass_over(place)
        finally:
            del self._waiting[place]

    def give(self, recording: Exchange, moment: int) -> None:
        """Note that a step has reached the app."""
        with self._lock:
            self._given.add(self._places.get((moment, recording), -1))
            while self._due in self._given:
                self._due += 1
            waiter = self._waiting.get(self._due)
            if waiter:
                waiter.wake()

    def finish(self, recording: Exchange) -> None:
        """Note that the app wants no more of this call, so that nothing waits for its steps."""
        for moment in self._moments.get(recording, ()):
            self.give(recording, moment)

    def set_on_a_timer(self, recording: Exchange, on: bool) -> None:
        """Note that a call is waiting for time to pass. Its next step will come, however late."""
        if on:
            self._on_a_timer.add(recording)
        else:
            self._on_a_timer.discard(recording)

    def _pass_over(self, place: int) -> None:
        """Drop the calls that hold up `place` and aren't waiting their turn themselves."""
        with self._lock:
            waiting = {self._steps[each][1] for each in list(self._waiting)}
            for _, recording in self._steps[self._due : place]:
                if recording not in waiting and recording not in self._on_a_timer:
                    self.finish(recording)
