"""Cores and bytes as people read them."""

from collections.abc import Iterator, Mapping

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB
from slackwater.simulate.assess.assessment import Outlook
from slackwater.simulate.render.figures import number, percent

UNITS = {Resource.CPU: "cores", Resource.MEMORY: "GiB"}
PER_UNIT = {Resource.CPU: 1, Resource.MEMORY: GIB}


def amount(resource: Resource, value: float | None) -> str:
    """In the resource's unit, and no finer than a thousandth of it."""
    if value is None:
        return number(None)
    units = round(value / PER_UNIT[resource], 3)
    return f"{units:.3f}" if 0 < units < 0.1 else number(units)


def both(values: Mapping[Resource, float]) -> str:
    return " and ".join(f"{amount(resource, values[resource])} {UNITS[resource]}" for resource in Resource)


def gains_in_words(strategy: Strategy, outlook: Mapping[Resource, Outlook]) -> Iterator[str]:
    if any(each.freed for each in outlook.values()):
        cpu, memory = (percent(outlook[resource].shortfall_rate or 0) for resource in Resource)
        yield (
            f"{strategy} would free {both({r: each.freed for r, each in outlook.items()})}. Use would be"
            f" above the request in {cpu} of samples for CPU, and {memory} for memory."
        )
    else:
        yield f"{strategy} would free nothing."
    if any(each.lendable for each in outlook.values()):
        lendable = both({resource: each.lendable for resource, each in outlook.items()})
        yield f"Requests that cannot be resized could lend {lendable}."
