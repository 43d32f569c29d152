"""A report as one HTML page, which runs no script and loads nothing."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files
from itertools import groupby

import jinja2

from slackwater.simulate.render import charts
from slackwater.simulate.render.figures import visible
from slackwater.simulate.report import Report, Table, TimePlot


def as_html(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_shown,
    )
    environment.tests["over_time"] = lambda plot: isinstance(plot, TimePlot)
    style = _resource("page.css")
    # Plots that follow each other stand side by side where there is room.
    runs = groupby(report.sections, key=lambda section: isinstance(section, Table))
    return environment.from_string(_resource("page.html.jinja")).render(
        report=report,
        runs=[(are_tables, list(sections)) for are_tables, sections in runs],
        charts=charts,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        version=version("slackwater"),
    )


def _shown(value: object) -> object:
    if isinstance(value, float):
        return round(value, 2)
    # Text that has __html__ is the template's own markup.
    return visible(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
