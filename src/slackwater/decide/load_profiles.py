"""GPU load by the hour of the day, and how much of a job's load would meet an owner's."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from slackwater.api.base import LoadProfile

_HOURS, _UNKNOWN = 24, "-"
# Samples come once a second. An hour is known after a minute, and is mostly that of the last two days.
_FEWEST_SAMPLES, _MOST_SAMPLES = 60, 2 * 3600
# A job that has been seen in fewer hours says nothing about its day.
_FEWEST_HOURS = 3
# Owners whose scores fall into one such step are alike.
_STEP_PERCENT = 5


@dataclass(frozen=True, slots=True)
class Day:
    """`profile` is what gets reported. It changes twice an hour at most."""

    # Each hour's mean load, and the samples in it.
    hours: tuple[tuple[float, int], ...] = ((0, 0),) * _HOURS
    latest_hour: int = 0
    profile: LoadProfile | None = None

    def with_sample(self, percent: int, now: float) -> "Day":
        hour, by_hour = int(now // 3600 % _HOURS), dict(enumerate(self.hours))
        mean, count = by_hour.get(hour, (0, 0))
        count = min(count + 1, _MOST_SAMPLES)
        by_hour[hour] = mean + (percent - mean) / count, count
        hours = tuple(by_hour.get(each, (0, 0)) for each in range(_HOURS))
        is_due = count == _FEWEST_SAMPLES or (hour != self.latest_hour and self.profile is not None)
        return Day(hours, hour, "".join(_digit(*each) for each in hours) if is_due else self.profile)


def updated(earlier: str | None, later: str | None) -> str | None:
    """A job's earlier pods speak for the hours that its current one has not seen."""
    if not (earlier and later):
        return later or earlier
    return "".join(old if new == _UNKNOWN else new for old, new in zip(earlier, later, strict=True))


def ranks(job: str | None, owners: Mapping[str, str | None]) -> dict[str, int]:
    """By card; the lowest is the best. An owner of whom nothing is known ranks as the average one."""
    job_load = _loads(job)
    scores = {card: _clash(job_load, load) for card, each in owners.items() if (load := _loads(each))}
    average = fmean(scores.values()) if scores else 0
    return {card: round(scores.get(card, average) / _STEP_PERCENT) for card in owners}


def _clash(job: Mapping[int, int], owner: Mapping[int, int]) -> float:
    """The owner's load while the job computes: its mean, plus their covariance over the job's mean.

    A correlation coefficient alone would rank an owner that is nearly always busy above an idle one.
    """
    shared = sorted(job.keys() & owner.keys())
    weights = [job[hour] for hour in shared]
    if len(shared) < _FEWEST_HOURS or not any(weights):
        return fmean(owner.values())
    loads = [owner[hour] for hour in shared]
    return fmean(owner.values()) + fmean(loads, weights) - fmean(loads)


def _digit(mean: float, count: int) -> str:
    return str(min(9, round(mean / 10))) if count >= _FEWEST_SAMPLES else _UNKNOWN


def _loads(profile: str | None) -> dict[int, int]:
    return {hour: int(digit) * 10 for hour, digit in enumerate(profile or "") if digit != _UNKNOWN}
