"""The installed command, and a real browser for the pages that it writes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

SLACKWATER = Path(sys.executable).with_name("slackwater")

# Chromium calls home unless it is told not to, and no page here has a host to look up.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]

_FLAWS = """() => {
  const root = document.documentElement, flaws = [];
  if (root.scrollWidth > root.clientWidth) flaws.push('the page scrolls sideways');
  if (document.querySelector('script, img, iframe, object, link, a')) flaws.push('it has active content');
  for (const figure of document.querySelectorAll('figure')) {
    const title = figure.querySelector('h2').textContent, frame = figure.getBoundingClientRect();
    for (const part of figure.querySelectorAll('svg[width], text, li, span')) {
      const box = part.getBoundingClientRect();
      if (box.left < frame.left || box.right > frame.right) flaws.push(`${title}: a part sticks out`);
      if (part.tagName == 'svg' && (box.width < 50 || box.height < 10)) flaws.push(`${title}: too small`);
    }
    const dates = [...figure.querySelectorAll('text:not(.level)')].map(t => t.getBoundingClientRect());
    if (dates.some((box, n) => n && box.left < dates[n - 1].right)) flaws.push(`${title}: dates overlap`);
  }
  return flaws;
}"""


@pytest.fixture
def slackwater(tmp_path):
    """Runs the command in the test's own directory, and expects it to succeed."""

    def run(*arguments, **options):
        command = [SLACKWATER, *arguments]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options)
        assert ended.returncode == 0, ended.stderr
        return ended

    return run


# Playwright keeps an event loop running, which would get in the way of other modules' own.
@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or pytest.fail("chromium is not on PATH: run `make browser`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_OFFLINE)


@pytest.fixture
def open_page(browser):
    """Opens a file, checks what every page owes at a phone's width and at a desk's, and returns the page."""
    with browser.new_context() as context:

        def open_page(path):
            page, events = context.new_page(), []
            page.on("request", lambda request: events.append(request.url))
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda what: events.append(repr(what)))
            page.goto(path.as_uri())
            for width in (360, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(_FLAWS) == [], f"at {width} pixels"
            assert events == [path.as_uri()]
            return page

        yield open_page
