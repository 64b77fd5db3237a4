"""Whether a moment lies between two times of day, by the clock or by the sun."""

import functools
from datetime import date, datetime, tzinfo

DAY_MINUTES = 24 * 60


def is_between(moment: float, between: tuple[str, ...], location: tuple[float, float] | None) -> bool:
    """Whether a moment is within the hours, which may run over midnight. Two equal times mean all day."""
    local = datetime.fromtimestamp(moment).astimezone()
    start, end = (_minutes(word, local.date(), local.tzinfo, location) for word in between)
    minutes = _minutes_of(local)
    return start <= minutes < end if start < end else minutes >= start or minutes < end


def _minutes_of(local: datetime) -> float:
    return 60 * local.hour + local.minute + local.second / 60


@functools.lru_cache(maxsize=32)
def _minutes(word: str, day: date, zone: tzinfo, location: tuple[float, float]) -> float:
    if ":" in word:
        hours, minutes = map(int, word.split(":"))
        return 60 * hours + minutes
    from astral import Observer, sun

    observer, is_rise = Observer(*location), word == "sunrise"
    try:
        return _minutes_of((sun.sunrise if is_rise else sun.sunset)(observer, day, zone))
    except ValueError:
        # Near a pole the day lasts from midnight to midnight, or for an instant at noon.
        if sun.elevation(observer, sun.noon(observer, day, zone)) > 0:
            return 0 if is_rise else DAY_MINUTES
        return DAY_MINUTES / 2 + (0.001 if is_rise else 0.002)
