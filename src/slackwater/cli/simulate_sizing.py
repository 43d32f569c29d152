"""`slackwater simulate sizing`."""

import argparse
import os
from typing import TYPE_CHECKING

from slackwater.api.policy import Strategy
from slackwater.cli import arguments
from slackwater.cli.console import Progress

if TYPE_CHECKING:
    from slackwater.simulate.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trace(parser)
    parser.add_argument(
        "--strategy",
        type=arguments.strategy,
        default=Strategy.BALANCED,
        help="Conservative, Balanced (the default) or Aggressive",
    )
    arguments.add_warmup(parser)
    parser.add_argument(
        "--decisions",
        type=arguments.output_file,
        metavar="OUT.csv",
        help="also write the requests that Slackwater decided on",
    )


def run(options: argparse.Namespace) -> "Report":
    from slackwater.simulate.files import write_decisions
    from slackwater.simulate.sizing.compare import compare
    from slackwater.simulate.sizing.report import sizing_report

    if options.decisions:
        arguments.check_writable(options.decisions)
    progress = Progress()
    trace = arguments.load_trace(options, progress)
    comparison = compare(trace, options.strategy, options.warmup, progress)
    if options.decisions:
        write_decisions(options.decisions, trace.workloads, [o.decisions for o in comparison.outcomes])
    source = {
        # A file's name need not be UTF-8, and JSON has to be.
        "path": options.trace and os.fsencode(options.trace).decode(errors="replace"),
        "generated": options.trace is None,
        "skipped_rows": dict(trace.skipped),
    }
    return sizing_report(comparison, arguments.remarks_on_trace(options, trace), source)
