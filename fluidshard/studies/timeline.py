"""Giving each moment of a device's time to one phase, or to none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidshard.studies import events
from fluidshard.studies.events import Event, Recording

# Where events overlap, the earlier phase has the moment.
PHASES = (
    *(events.OUTPUT, events.KERNEL, events.HALO, events.REDUCTIONS, events.TRANSPOSES),
    *(events.WAITING, events.LOOP, events.HOST),
)


def timelines(
    recording: Recording, devices: Sequence[int], share: Callable[[Any], list[Any]]
) -> list[list[Event]]:
    """For each of these devices, phases that do not overlap. All processes call this.

    The device that comes last to a message waits for no one. So the least time that any device
    spent in a call is its cost, and the rest is waiting. That needs no common clock.
    """
    operations = [sorted(recording.devices.get(d, []), key=lambda e: e.start) for d in devices]
    calls = [_by_call(each) for each in operations]
    mine = _least(
        {name: np.array([e.end - e.start for e in turns]) for name, turns in each.items()}
        for each in calls
    )
    costs = _least(share(mine))
    return [
        flattened(
            [*_host(recording, own), *(e for e in own if not e.collective), *_split(sent, costs)]
        )
        for own, sent in zip(operations, calls, strict=True)
    ]


def _host(recording: Recording, operations: Sequence[Event]) -> Iterable[Event]:
    """A call that waits for the loop counts only before the device begins and after it ends."""
    starts, ends = np.reshape([(event.start, event.end) for event in operations], (-1, 2)).T
    for event in recording.host:
        during = (starts < event.end) & (ends > event.start)
        if event.phase == events.HOST and during.any():
            yield event._replace(end=max(event.start, starts[during].min()))
            yield event._replace(start=min(event.end, ends[during].max()))
        elif event.phase != events.HOST or operations:
            yield event


def _by_call(operations: Iterable[Event]) -> dict[str, list[Event]]:
    calls = defaultdict(list)
    for event in operations:
        if event.collective:
            calls[event.name].append(event)
    return calls


def _least(everyone: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    least: dict[str, np.ndarray] = {}
    for durations in everyone:
        for name, turns in durations.items():
            known = least.get(name, turns)
            least[name] = np.minimum(known[: len(turns)], turns[: len(known)])
    return least


def _split(calls: Mapping[str, list[Event]], costs: Mapping[str, np.ndarray]) -> Iterable[Event]:
    for name, turns in calls.items():
        for event, cost in zip(turns, costs[name].tolist(), strict=False):
            yield event._replace(end=event.end - cost, phase=events.WAITING)
            yield event._replace(start=event.end - cost)


def flattened(overlapping: Sequence[Event]) -> list[Event]:
    edges = np.unique([(event.start, event.end) for event in overlapping])
    owner = np.full(len(edges), -1)
    for number, phase in reversed(list(enumerate(PHASES))):
        spans = np.reshape([(e.start, e.end) for e in overlapping if e.phase == phase], (-1, 2))
        opened, closed = (np.searchsorted(np.sort(side), edges, "right") for side in spans.T)
        owner[opened > closed] = number
    changes = np.flatnonzero(np.diff(owner, prepend=-1))
    times, owners = edges[changes].tolist(), owner[changes].tolist()
    return [
        Event(start, end, PHASES[number], PHASES[number])
        for start, end, number in zip(times, times[1:], owners, strict=False)
        if number >= 0
    ]


def totals(timeline: Iterable[Event]) -> dict[str, float]:
    """Seconds in each phase."""
    seconds = dict.fromkeys(PHASES, 0.0)
    for event in timeline:
        seconds[event.name] += (event.end - event.start) / 1e9
    return seconds
