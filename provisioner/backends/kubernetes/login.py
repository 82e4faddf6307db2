"""The kubeconfig, as the inputs give it. No message here shows any of it."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from provisioner.errors import InputError
from provisioner.front_end import FrontEnd
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import read_tree
from provisioner.runtime.text.tree import Tree

# A login plugin's arguments and variables can hold a secret too.
_SECRET_KEYS = ("token", "password", "secret", "key-data", "value")
_FOR_KUBECTL = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST")


@dataclass(frozen=True, kw_only=True)
class KubernetesSettings:
    config: Tree = field(default=None, repr=False)  # Without this, kubectl's own is used.
    variables: Mapping[str, str] = field(default_factory=dict)
    temp_dir: str | None = None
    front_end: FrontEnd = FrontEnd.ACTION

    @property
    def secrets(self) -> list[str]:
        return list(_secrets_in(self.config, ""))


def read_login(inputs: Fields, environ: Mapping[str, str]) -> KubernetesSettings:
    return KubernetesSettings(
        config=_read_config(inputs) if "kubeconfig" in inputs else None,
        variables={name: environ[name] for name in _FOR_KUBECTL if name in environ},
        temp_dir=environ.get("RUNNER_TEMP") or None,
        front_end=inputs.front_end,
    )


def _read_config(inputs: Fields) -> Tree:
    text, config = inputs.verbatim("kubeconfig"), None
    with suppress(ValueError):  # Many keep this secret in base64.
        text = base64.b64decode("".join(text.split()), validate=True).decode()
    with suppress(InputError):
        config = read_tree("", text)
    if not (isinstance(config, dict) and config.get("clusters") and config.get("contexts")):
        raise inputs.error(
            "kubeconfig",
            "is not a kubeconfig with clusters and contexts",
            "Store what 'kubectl config view --minify --flatten' prints. For a file's path, set "
            "the variable KUBECONFIG instead",
        )
    return config


def _secrets_in(tree: Tree, key: str) -> Iterator[str]:
    if isinstance(tree, dict):
        for name, value in tree.items():
            yield from _secrets_in(value, name)
    elif isinstance(tree, list):
        for item in tree:
            yield from _secrets_in(item, key)
    elif tree and key.endswith(_SECRET_KEYS):
        yield tree
    elif tree and key == "args" and any(word in tree.partition("=")[0] for word in _SECRET_KEYS):
        yield tree.partition("=")[2]
