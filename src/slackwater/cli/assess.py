"""`slackwater assess`."""

import argparse
import asyncio
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from slackwater.api.policy import Strategy
from slackwater.cli import arguments
from slackwater.cli.console import Progress, notice
from slackwater.prometheus.endpoint import Endpoint, PrometheusError
from slackwater.prometheus.promql import Matcher, parse_matcher

if TYPE_CHECKING:
    from slackwater.simulate.assess.assessment import Assessment
    from slackwater.simulate.assess.export import Export
    from slackwater.simulate.report import Report

_TOKEN_VARIABLE = "SLACKWATER_PROMETHEUS_TOKEN"
_PASSWORD_VARIABLE = "SLACKWATER_PROMETHEUS_PASSWORD"
_LONGEST_SECRET = 16_384
_SHORTEST_LOOKBACK, _LONGEST_LOOKBACK = 300, 400 * 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prometheus", required=True, metavar="URL", help="such as http://localhost:9090")
    add(
        "--lookback", type=_lookback, default="14d", metavar="DURATION", help="how much history to read (14d)"
    )
    add("--end", type=_moment, metavar="TIME", help="where it ends: an ISO time or epoch seconds (now)")
    add("--namespace", "-n", action="append", metavar="NAME", help="read only this one; may be repeated")
    add("--match", action="append", type=_matcher, metavar="LABEL=VALUE", help="read only series like this")
    add(
        "--strategy",
        type=arguments.strategy,
        default=Strategy.BALANCED,
        help="for the policies and tables: Conservative, Balanced (the default) or Aggressive",
    )
    arguments.add_warmup(parser)
    add(
        "--policies", type=arguments.output_file, metavar="FILE", help="also write the policies to start with"
    )
    add(
        "--export-trace",
        type=arguments.output_file,
        metavar="FILE",
        help="also write a trace, with the names replaced",
    )

    add = parser.add_argument_group("access to Prometheus").add_argument
    add("--token-file", type=Path, metavar="FILE", help=f"a bearer token (default: ${_TOKEN_VARIABLE})")
    add("--user", metavar="NAME", help="for basic authentication")
    add("--password-file", type=Path, metavar="FILE", help=f"its password (default: ${_PASSWORD_VARIABLE})")
    add("--header", action="append", metavar="'NAME: VALUE'", help="such as a tenant's; may be repeated")
    add("--ca-file", type=Path, metavar="FILE", help="the authority of the server's certificate")
    add("--insecure", action="store_true", help="do not check the server's certificate")


def run(options: argparse.Namespace) -> "Report":
    from slackwater.simulate.assess.export import Export
    from slackwater.simulate.assess.policies import as_yaml, propose
    from slackwater.simulate.assess.report import assessment_report, remarks
    from slackwater.simulate.files.creating import create
    from slackwater.simulate.render.figures import visible
    from slackwater.simulate.trace import InputError

    for path in filter(None, (options.policies, options.export_trace)):
        arguments.check_writable(path)
    export = Export() if options.export_trace else None
    try:
        endpoint = _endpoint(options)
        assessment = asyncio.run(_assess(endpoint, options, export))
    except PrometheusError as error:
        raise InputError(str(error)) from None
    for remark in remarks(assessment):
        notice(visible(remark))
    proposals = propose(assessment, options.strategy)
    if options.policies:
        with create(options.policies) as file:
            file.write(as_yaml(proposals, options.strategy).encode())
        notice(f"wrote {options.policies}")
    if export:
        _write_trace(export, options.export_trace)
    written_to = os.fsencode(options.policies or "").decode(errors="replace")
    return assessment_report(assessment, endpoint.address, options.strategy, proposals, written_to)


async def _assess(endpoint: Endpoint, options: argparse.Namespace, export: "Export | None") -> "Assessment":
    from slackwater.prometheus.client import connect
    from slackwater.prometheus.usage import container_usage
    from slackwater.simulate.assess.assessment import Assessment
    from slackwater.simulate.render.figures import visible

    end = time.time() if options.end is None else options.end
    start = end - options.lookback
    assessment, progress = Assessment(start, end, options.warmup), Progress()
    async with connect(endpoint) as prometheus:
        async for found in container_usage(
            prometheus,
            start,
            end,
            namespaces=options.namespace or (),
            matchers=options.match or (),
            with_holds=True,
            progress=progress,
        ):
            histories = assessment.add(found, partial(progress, f"replaying {visible(found.namespace)}"))
            if export:
                export.add(histories)
    assessment.require_figures()
    return assessment


def _write_trace(export: "Export", path: Path) -> None:
    from slackwater.simulate.files import write_trace

    write_trace(path, export.unnamed())
    notice(f"wrote {path}")
    if export.left_out:
        notice(f"{export.left_out:,} containers did not fit in a trace: use --namespace or --lookback")


def _endpoint(options: argparse.Namespace) -> Endpoint:
    headers = [header.partition(":") for header in options.header or ()]
    if not all(colon for _, colon, _ in headers):
        raise PrometheusError("--header must be a name, a colon and a value, such as 'X-Scope-OrgID: shop'")
    if options.password_file and not options.user:
        raise PrometheusError("--password-file needs --user")
    password = _secret(options.password_file, _PASSWORD_VARIABLE)
    if options.user and not password:
        raise PrometheusError(f"--user needs --password-file or {_PASSWORD_VARIABLE}")
    # What the command line says wins over a token that is left in the environment.
    token = "" if options.user and not options.token_file else _secret(options.token_file, _TOKEN_VARIABLE)
    return Endpoint(
        options.prometheus,
        token=token.strip(),
        basic_auth=(options.user, password) if options.user else None,
        headers={name.strip(): value.strip() for name, _, value in headers},
        ca_file=options.ca_file and str(options.ca_file),
        verify=not options.insecure,
    )


def _secret(path: Path | None, variable: str) -> str:
    if path is None:
        return os.environ.get(variable, "")
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            secret = file.read(_LONGEST_SECRET + 1).rstrip("\n")
    except OSError as error:
        # The path is not repeated, since it may be the secret itself, given by mistake.
        raise PrometheusError(f"cannot read the file of the token or password: {error.strerror}") from None
    if not 0 < len(secret) <= _LONGEST_SECRET:
        raise PrometheusError(f"{path} is {'too long for a token or password' if secret else 'empty'}")
    return secret


def _lookback(text: str) -> float:
    seconds = arguments.duration(text)
    if not _SHORTEST_LOOKBACK <= seconds <= _LONGEST_LOOKBACK:
        raise argparse.ArgumentTypeError("must be from 5m to 400d")
    return seconds


def _moment(text: str) -> float:
    with suppress(ValueError):
        # Eight digits are a date.
        if text.isdecimal() and len(text) > 8:
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if seconds > time.time() + _SHORTEST_LOOKBACK:
            raise argparse.ArgumentTypeError(f"{text[:40]!r} is in the future")
        return seconds
    raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a time such as 2025-03-01T12:00Z")


def _matcher(text: str) -> Matcher:
    try:
        return parse_matcher(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
