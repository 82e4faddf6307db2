"""Finds the secrets among a step's inputs, so that the log can hide them before any is parsed."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain

from provisioner.backends import KINDS
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields, trim, truth_of

_GITHUBS_INPUTS = ("github-token", "gh-personal-access-token", "workflow-token", "github-app-key")
_GITHUBS_VARIABLES = ("ACTIONS_ID_TOKEN_REQUEST_TOKEN",)
_SHORTEST_VALUE = 4
# Ports, seeds and versions are numbers of at most this length.
_SHORT_NUMBER = re.compile(r"-?(?=.{1,5}\Z)[0-9]+(\.[0-9]+)?")


def hide_secrets(inputs: Fields, environ: Mapping[str, str], log: Log) -> None:
    names = chain(_GITHUBS_INPUTS, *(kind.secret_inputs for kind in KINDS.values()))
    variables = chain(_GITHUBS_VARIABLES, *(kind.secret_variables for kind in KINDS.values()))
    for secret in (*map(inputs.values.get, names), *map(environ.get, variables)):
        if isinstance(secret, str):
            # A key is sometimes stored with its line breaks escaped.
            for line in secret.replace("\\n", "\n").splitlines():
                log.hide(trim(line))
    # Every mode hides these, since stop may fetch the log of a command that was killed.
    for _, value in _secrets_of_env(inputs):
        log.hide(value, shortest=_SHORTEST_VALUE)


def hidden_variables(inputs: Fields) -> frozenset[str]:
    """Returns the names in 'env' whose values this step hides."""
    return frozenset(name for name, _ in _secrets_of_env(inputs) if name)


def _secrets_of_env(inputs: Fields) -> Iterator[tuple[str, str]]:
    for line in str(inputs.values.get("env", "")).split("\n"):
        name, equals, value = line.partition("=")
        if not equals:  # Such a line may be a part of the value before it.
            name, value = "", line
        if not trim(line).startswith("#") and _is_secret_value(value):
            yield trim(name), trim(value)


def _is_secret_value(value: str) -> bool:
    """Returns whether a value of 'env' is hidden. Its name says too little to go by."""
    bare = trim(value)
    is_setting = truth_of(bare.strip("\"'")) is not None or _SHORT_NUMBER.fullmatch(
        bare.strip("\"'")
    )
    return len(bare) >= _SHORTEST_VALUE and not is_setting
