"""Every name that a user can type."""

import re

from provisioner.backends import KINDS
from provisioner.backends.common_keys import COMMON_KEYS
from provisioner.backends.key import (
    Choice,
    Duration,
    Items,
    Key,
    ManyValues,
    Number,
    Switch,
    keys_in,
)
from provisioner.runtime.text.fields import Fields, Form
from provisioner.runtime.text.parse import is_collection

# These inputs come from machulav/ec2-github-runner. They say what to launch, as an entry does.
MACHINE_INPUTS = (
    "ec2-instance-type",
    "ec2-image-id",
    "subnet-id",
    "security-group-id",
    "availability-zones-config",
    "iam-role-name",
    "aws-resource-tags",
    "market-type",
    "ec2-volume-size",
    "ec2-volume-type",
    "ec2-device-name",
    "block-device-mappings",
    "metadata-options",
    "use-jit",
    "run-runner-as-service",
    "startup-timeout-minutes",
)
# These inputs apply to a list's machines too.
SETUP_INPUTS = ("packages", "runner-home-dir", "run-runner-as-user", "runner-debug")
IGNORED_INPUTS = ("startup-quiet-period-seconds", "startup-retry-interval-seconds")
LOGIN_INPUTS = tuple(dict.fromkeys(name for kind in KINDS.values() for name in kind.inputs))
INPUTS = (
    "mode",
    "runs-on-list",
    "github-token",
    "gh-personal-access-token",
    "workflow-token",
    "github-app-id",
    "github-app-key",
    "aws-region",
    "gpu",
    "label",
    "capacity-wait",
    "max-cost",
    "max-hourly-price",
    "max-lifetime",
    "idle-timeout",
    "allow-forks",
    "hold-on-failure",
    "pre-runner-script",
    "organization",
    "runner-group-id",
    "ec2-instance-id",
    "dry-run",
    "all-repositories",
    "repositories",
    "test-matrix",
    "evidence-dir",
    "rescue",
    "live",
    "workflows",
    "mirror-result",
    "status-context",
    "status-result",
    "status-sha",
    "command",
    "env",
    "sync",
    "collect",
    "store",
    "monthly-budget",
    *LOGIN_INPUTS,
    *MACHINE_INPUTS,
    *SETUP_INPUTS,
    *IGNORED_INPUTS,
)

MAX_RUNNERS = 256
# GitHub takes 100, and start adds self-hosted, the system and the architecture.
_MAX_LABELS = 97

LABEL = Form(
    r"[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]{1,256}",
    "a label of at most 256 printable characters",
)


class _Labels(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        key = self.name
        labels = fields.texts(key, self.form)
        if len(labels) > _MAX_LABELS:
            raise fields.error(key, f"has {len(labels)} labels", f"Give at most {_MAX_LABELS}")
        # Stop is given the output 'label', and would read such a label as a list of others.
        for label in filter(is_collection, labels):
            plain = label.strip("[]{} ") or "gpu"
            raise fields.error(
                key, f"has the label {label!r}, which reads as a list", f"Write '{key}: {plain}'"
            )
        return labels


# People also paste a repository's address.
_SITE = r"https://[\w.-]+/"
_REPOSITORY = Form(
    rf"(?a)\*|({_SITE})?([A-Za-z0-9][\w.-]{{0,99}}/)?(?!\.+/?$)[\w.-]{{1,100}}/?",
    "names of repositories, such as kernels or acme/kernels, or all",
)
_MOST_REPOSITORIES = 500


class _Repositories(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        """Returns the names in lower case. There are none if all are meant."""
        typed = (text.lower() for text in fields.texts(self.name, self.form))
        names = tuple(dict.fromkeys(re.sub(rf"^{_SITE}|(\.git)?/?$", "", text) for text in typed))
        if len(names) > _MOST_REPOSITORIES:
            problem = f"has {len(names)} names, and the limit is {_MOST_REPOSITORIES}"
            raise fields.error(self.name, problem, "Give 'all'")
        if not names and self.name in fields:
            raise fields.wrong(self.name, fields.values[self.name], self.form.described)
        if {"all", "*"}.isdisjoint(names):
            return names
        if len(names) > 1:
            remedy = "Give one or the other. Write a repository that is called all as OWNER/all"
            raise fields.error(self.name, "has both all and names", remedy)
        return ()


RUNS_ON = _Labels("runs-on", "The runner's labels. Stop selects by the first.", "l4", LABEL)
COUNT = Number("count", "Runners for this entry. Serve ignores it.", MAX_RUNNERS)
ONE_JOB = Switch("one-job", "false keeps the runner for more jobs. Serve ignores it.")
COMMON_LABELS = Switch("common-labels", "false leaves out self-hosted, Linux and the architecture.")
CAPACITY_WAIT = Duration(
    "capacity-wait", "How long to keep trying while every offer is refused.", "20m", least_s=0
)
OFFER_ORDER = Choice(
    "offer-order", "Whether offers are tried as listed, or the cheapest first.", ("listed", "price")
)
FALLBACK = Items("fallback", "More sources, tried in order. Each inherits the entry's keys.")
MAX_MACHINES = Number(
    "max-machines",
    "For serve: the most machines at once. Default: 8.",
    MAX_RUNNERS,
    decides=("number",),
)
REPOSITORIES = _Repositories(
    "repositories",
    "For serve: the repositories that may use this entry. Default: all.",
    "kernels",
    _REPOSITORY,
    never_empty=True,
)
ALLOW_FORKS = Switch("allow-forks", "true lets a fork's job run on this entry's cloud machines.")

# An entry has these once; its fallback items cannot change them.
_OF_A_WHOLE_ENTRY = keys_in(globals())
ENTRY_KEYS = tuple(key.name for key in _OF_A_WHOLE_ENTRY)
DECLARED: dict[str, Key] = {
    key.name: key
    for keys in (_OF_A_WHOLE_ENTRY, COMMON_KEYS, *(kind.keys for kind in KINDS.values()))
    for key in keys
}
LABEL_INPUT = RUNS_ON.under("label")

# These are the names that machulav's action has for our keys.
MACHULAV_NAMES = {
    "aws-type": "ec2-instance-type",
    "aws-ami": "ec2-image-id",
    "aws-subnet": "subnet-id",
    "aws-security-group": "security-group-id",
    "aws-instance-profile": "iam-role-name",
    "aws-disk": "ec2-volume-size",
    "aws-spot": "market-type",
    "tags": "aws-resource-tags",
    "boot-timeout": "startup-timeout-minutes",
    "fallback": "availability-zones-config",
}
