"""Writes the CRDs to a directory: `python -m slackwater.cli.crds crds`."""

import sys
from pathlib import Path

import yaml

from slackwater.api.crds import KINDS, definition

_HEADER = "# Generated from src/slackwater/api by `make crds`.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def rendered() -> dict[str, str]:
    documents = {f"{kind.plural}.yaml": definition(kind) for kind in KINDS}
    documents["kustomization.yaml"] = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(documents),
    }
    return {
        name: _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=110)
        for name, document in documents.items()
    }


if __name__ == "__main__":
    for file_name, text in rendered().items():
        (Path(sys.argv[1]) / file_name).write_text(text)
