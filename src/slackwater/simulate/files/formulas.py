"""Keeps a spreadsheet from running a workload's name as a formula."""

import re

# Apostrophes that are already there count, or a name such as '=a could not be told from a guarded =a.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name


def unguard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
