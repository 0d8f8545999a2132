"""Censored times in a table of side information: which columns they are, and how their events are coded."""

import re
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import pandas as pd

from probgm.data.names import as_text
from probgm.data.side import is_quantity
from probgm.errors import InputError, Remedy, listed

_HAPPENED = "1 true t yes y dead deceased died death event relapse relapsed progressed progression recurred"
_CENSORED = "0 false f no n alive living censored none"
_CODES = dict.fromkeys(_HAPPENED.split(), 1.0) | dict.fromkeys(_CENSORED.split(), 0.0)

_EARLY_EVENTS, _MOST_PAIRED = 0.9, 6

# Whole words of a column's name.
_TIME = re.compile(r"\w*time|days?|weeks?|months?|years?|survival|duration|follow(up)?|tt[a-z]{1,2}|t\d*")
_ENDPOINT = re.compile(r"os|pfs|pfi|dfs|dfi|dss|efs|rfs")
_EVENT = re.compile(r"events?|died|dead|death|deceased|vital|relapsed?|recurr\w+|progress\w+|treated after")
_STATUS = re.compile(r"f?status|stat")


def censored_times(frame: pd.DataFrame, survival: Any) -> dict[Any, Any]:
    """Each column of times, with its column of events. Without `survival` they are told by their names."""
    if survival is None:
        return _by_name(frame)
    remedy = Remedy("In {survival}, pair each column of times with its column of events.", survival=...)
    if not isinstance(survival, Mapping):
        raise InputError(f"survival must be a dict, not {survival!r}.", remedy)
    if absent := [name for pair in survival.items() for name in pair if name not in list(frame.columns)]:
        raise InputError(f"There is no column {listed(absent)} among {listed(frame.columns, 12)}.", remedy)
    for time, event in survival.items():
        if frame[time].dtype.kind not in "iuf" or (frame[time] < 0).any():
            raise InputError(f"The times in {listed([time])} must be numbers that are not negative.", remedy)
        if events_in(frame[event]) is None:
            raise InputError(
                f"The events in {listed([event])} are {listed(frame[event].dropna().unique())}.",
                "Code an event as 1 and a censored time as 0.",
            )
    return dict(survival)


def events_in(column: pd.Series) -> pd.Series | None:
    """1 for an event, 0 if censored and NaN if unknown; or None if that is not what the column holds."""
    known = column.dropna()
    words = pd.Series([text.strip().lower().partition(":")[0] for text in as_text(known)], known.index)
    codes = {"1": 0.0, "2": 1.0} if set(words) == {"1", "2"} else _CODES  # as R's Surv has it
    return words.map(codes).reindex(column.index) if len(words) and words.isin(codes).all() else None


def _by_name(frame: pd.DataFrame) -> dict[Any, Any]:
    """Pairs that share a word, as `os_months` and `os_status` do; then the rest, if as many."""
    words = {name: _words(name) for name in frame}
    times = [
        name
        for name, column in frame.items()
        if _says(words[name], _TIME, _ENDPOINT) and "age" not in words[name] and is_quantity(column)
        if not (column < 0).any()
    ]
    events = [
        name
        for name, column in frame.items()
        if _says(words[name], _EVENT, _ENDPOINT, _STATUS) and events_in(column) is not None
    ]

    def stem(name: Any) -> set[str]:
        return {word for word in words[name] if not _says([word], _TIME, _STATUS) and word != "event"}

    pairs = {}
    for time in times:
        if len(alike := [event for event in events if stem(event) == stem(time)]) == 1:
            pairs[time] = alike[0]
    times = [name for name in times if name not in pairs]
    # A status of something else, such as a receptor's, is no event.
    events = [e for e in events if e not in pairs.values() and (_says(words[e], _EVENT) or not stem(e))]
    return pairs | (_by_follow_up(frame, times, events) if len(times) == len(events) else {})


def _by_follow_up(frame: pd.DataFrame, times: list[Any], events: list[Any]) -> dict[Any, Any]:
    """The one pairing under which a time that ends before a sample's last is that of an event."""
    if len(times) < 2:
        return dict(zip(times, events, strict=True))
    early = frame[times].lt(frame[times].max(axis=1), axis=0)
    fits = [[not events_in(frame[e])[early[t]].mean() < _EARLY_EVENTS for e in events] for t in times]  # type: ignore[index]
    orders = permutations(range(len(events))) if len(events) <= _MOST_PAIRED else ()
    if len(found := [x for x in orders if all(own[e] for own, e in zip(fits, x, strict=True))]) != 1:
        raise InputError(
            f"It is not clear which of the events {listed(events)} ends each of the times {listed(times)}.",
            Remedy("Pair them in {survival}.", survival=...),
        )
    return {time: events[e] for time, e in zip(times, found[0], strict=True)}


def _words(name: Any) -> list[str]:
    return re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())


def _says(words: list[str], *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(text) for pattern in patterns for text in (*words, " ".join(words)))
