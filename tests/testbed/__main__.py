import argparse
import sys

from tests.testbed import lifecycle, paths
from tests.testbed.steps import ClusterError, say


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.testbed", description="The local test cluster.")
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="start the cluster, or bring it to the working tree's code")
    up.add_argument("--bare", action="store_true", help="neither build nor install Slackwater")
    commands.add_parser("down", help="stop the cluster, and keep only caches and logs")
    arguments = parser.parse_args()
    try:
        if arguments.command == "up":
            lifecycle.up(bare=arguments.bare)
            say(f"the cluster is up; try `{paths.KUBECTL_WRAPPER} get pods --all-namespaces`")
        else:
            lifecycle.down()
            say("the cluster is down")
    except ClusterError as error:
        say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
