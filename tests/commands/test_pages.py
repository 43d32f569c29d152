"""The pages, in a real browser. Opening one also checks its requests, its console and its layout."""

import math
import re

import numpy as np
import pytest

from slackwater.simulate.files import write_trace
from slackwater.simulate.render.page import as_html
from slackwater.simulate.report import BarPlot, Report, Table, TimePlot
from tests.unit.workloads import START, hours, workload

MARKUP = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror=console.log(1)>',
    "</title></svg></style>&amp;{{ 7 * 7 }}",
]


@pytest.fixture
def page_of(open_page, tmp_path):
    def page_of(*sections, text="Words"):
        path = tmp_path / "page.html"
        path.write_text(as_html(Report(text, [text], sections, [text], {})), encoding="utf-8")
        return open_page(path)

    return page_of


def sections_full_of(text):
    return [
        Table(text, [text, "Cores"], [[text, "1"]], note=text),
        TimePlot(text, text, [START, START + 60], {text: [1, 2]}, text),
        BarPlot(text, text, [text], {text: [1], "Other": [2]}, text),
    ]


@pytest.mark.parametrize("simulation", ["sizing", "cluster"])
def test_a_simulations_page_has_its_tables_and_plots(slackwater, open_page, tmp_path, simulation):
    waves = [1 + np.sin(np.arange(9 * 24) / 4 + n) for n in range(len(MARKUP))]
    named = zip(MARKUP, waves, strict=True)
    write_trace(tmp_path / "trace.csv", [workload(hours(9 * 24), cpu, name=name) for name, cpu in named])
    printed = slackwater("simulate", simulation, "trace.csv", "--html", "page.html").stdout
    page = open_page(tmp_path / "page.html")
    cells = page.locator("td").all_text_contents()
    assert len(cells) > 20
    assert [cell for cell in cells if cell not in printed] == []
    assert page.locator(".lines path").first.bounding_box()["width"] > 300
    assert max(bar.bounding_box()["width"] for bar in page.locator(".bars rect").all()) > 100
    assert simulation != "sizing" or set(MARKUP) <= set(cells)


@pytest.mark.parametrize("text", [*MARKUP, "w" * 3000], ids=["script", "attribute", "closing tags", "long"])
def test_text_is_shown_as_it_is_wherever_it_stands(page_of, text):
    page = page_of(*sections_full_of(text), text=text)
    assert page.title() == text
    for place in ("h1", "h2", "h3", "th", "td", "figcaption p", ".legend li", ".bars span", ".method li"):
        assert page.locator(place).first.text_content() == text
    assert page.locator(".scrolls").get_attribute("aria-label") == text


def test_control_characters_are_spelled_out(page_of):
    assert page_of(text="a\x00\u202e\ud800b").locator("h1").text_content() == r"a\x00\u202e\ud800b"


def test_the_policy_would_stop_a_script_that_got_in(page_of):
    inject = """() => {
      document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = "ran"'}));
      return document.title;
    }"""
    assert page_of().evaluate(inject) == "Words"


def test_a_million_points_make_a_small_page_that_still_shows_their_peak(page_of, tmp_path):
    values = np.random.default_rng(0).uniform(0, 1, 1_000_000)
    values[654_321] = 10
    page = page_of(TimePlot("CPU", "cores", START + np.arange(len(values)), {"Used": values}))
    top_label = page.locator(".level").last
    assert top_label.text_content() == "10"
    assert page.locator("path").bounding_box()["y"] == pytest.approx(top_label.bounding_box()["y"], abs=12)
    assert (tmp_path / "page.html").stat().st_size < 30_000


def test_plots_with_little_or_nothing_in_them_keep_the_layout(page_of):
    page = page_of(
        TimePlot("Empty", "cores", [], {}),
        TimePlot("One point", "bytes", [START], {"Used": [987_654_321_000]}),
        TimePlot("Seconds", "cores", [START, START + 24], {"Used": [0.000012, 0]}),
        TimePlot("Years", "cores", [0, START], {"Used": [0, 0]}),
        BarPlot("Unknown", "cores", ["a", "b"], {"Used": [0, math.nan]}),
        Table("No rows", ["Name"], []),
    )
    assert "nothing to plot" in page.locator("figure").first.text_content()
    assert page.locator("path").count() == 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_lines_stand_out_from_the_background(page_of, scheme):
    page = page_of(TimePlot("CPU", "cores", [0, 60], {f"Line {n}": [n, n] for n in range(8)}))
    page.emulate_media(color_scheme=scheme)

    def luminances(selector, style):
        colours = page.locator(selector).evaluate_all(f"all => all.map(e => getComputedStyle(e).{style})")
        channels = np.array([re.findall(r"\d+", colour) for colour in colours], dtype=float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    (background,) = luminances("figure", "backgroundColor")
    assert (background > 0.5) == (scheme == "light")
    # The contrasts that WCAG asks of text and of graphics.
    for selector, style, least in (("h2, .note", "color", 4.5), ("text", "fill", 4.5), ("path", "stroke", 3)):
        ratios = luminances(selector, style) / background
        assert np.maximum(ratios, 1 / ratios).min() >= least
    assert len(set(luminances("path", "stroke"))) == 8
