"""Selectors in which every name stays text."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

_MATCHER = re.compile(
    r"""\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*(?:("(?:[^"\\]|\\.)*")|([^\s"'`,={}]*))\s*""", re.ASCII
)


@dataclass(frozen=True, slots=True)
class Matcher:
    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        # PromQL knows every escape of JSON's but the surrogate pairs, which this does not write.
        return f"{self.label}{self.operator}{json.dumps(self.value, ensure_ascii=False)}"


def parse_matcher(text: str) -> Matcher:
    """Reads cluster=prod, or one matcher as PromQL has it."""
    if match := _MATCHER.fullmatch(text):
        try:
            return Matcher(match[1], match[2], json.loads(match[3]) if match[3] else match[4])
        except ValueError:
            pass
    raise ValueError(f'{text[:60]!r} is not one label matcher, such as cluster=prod or region=~"eu-.*"')


def selector(metric: str, matchers: Iterable[Matcher], *fixed: str) -> str:
    """`fixed` is PromQL of our own, never a user's text."""
    return f"{metric}{{{','.join([*fixed, *map(str, matchers)])}}}"
