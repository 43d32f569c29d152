"""`slackwater doctor`: its arguments and exit codes. The rest is imported only on use."""

import argparse
from typing import TYPE_CHECKING

from slackwater.cli import output
from slackwater.cli.arguments import add_cluster
from slackwater.cli.console import notice

if TYPE_CHECKING:
    from slackwater.cli.doctor_findings import Findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", action="store_true", help="only GPU nodes, check by check")
    parser.add_argument("-o", "--output", choices=["json"], help="print JSON in place of the tables")
    add_cluster(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio

    from slackwater.cli.doctor_report import doctors_report
    from slackwater.kube.client import ApiError
    from slackwater.kube.credentials import StartupError
    from slackwater.simulate.render.figures import visible

    try:
        findings = asyncio.run(_examine(options))
        output.show(doctors_report(findings), for_programs=options.output == "json")
    except BrokenPipeError:
        return output.reader_has_left()
    except (ApiError, StartupError, OSError) as error:
        notice(visible(str(error)))
        return 1
    return 0 if findings.healthy else 1


async def _examine(options: argparse.Namespace) -> "Findings":
    from slackwater.cli.doctor_findings import examine
    from slackwater.kube.client import connect
    from slackwater.kube.kubeconfig import users_context

    context = users_context(options.kubeconfig, options.context)
    async with connect(context.credentials, "slackwater-doctor", context.route) as client:
        return await examine(client, only_gpus=options.gpu)
