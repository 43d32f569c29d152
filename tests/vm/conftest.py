import os

# These tests leave cgroups and mounts behind, so a bare `pytest` must not find them.
collect_ignore = [] if os.environ.get("SLACKWATER_IN_VM") else ["guest"]
