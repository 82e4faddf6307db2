"""Every name that a user can type."""

from provisioner.backends import KINDS
from provisioner.backends.common_keys import COMMON_KEYS
from provisioner.backends.key import Choice, Duration, Items, Key, Number, Switch, Texts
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
INPUTS = (
    "mode",
    "runs-on-list",
    "github-token",
    "gh-personal-access-token",
    "workflow-token",
    "github-app-id",
    "github-app-key",
    "aws-role",
    "aws-access-key",
    "aws-secret-key",
    "aws-region",
    "gpu",
    "label",
    "capacity-wait",
    "max-cost",
    "max-hourly-price",
    "max-lifetime",
    "idle-timeout",
    "allow-forks",
    "pre-runner-script",
    "organization",
    "runner-group-id",
    "ec2-instance-id",
    "dry-run",
    "all-repositories",
    "test-matrix",
    "evidence-dir",
    "rescue",
    "live",
    "workflows",
    "mirror-result",
    "status-context",
    "status-result",
    "status-sha",
    "ssh-config",
    "ssh-key",
    "ssh-gateway-key",
    "ssh-known-hosts",
    "command",
    "env",
    "sync",
    "collect",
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
ORDERS = ("listed", "price")

# An entry has these once; its fallback items cannot change them.
_OF_A_WHOLE_ENTRY: dict[str, Key] = {
    "runs-on": Texts("The runner's labels. Stop selects by the first.", "l4", LABEL),
    "count": Number("Machines for this entry. Serve ignores it.", MAX_RUNNERS),
    "one-job": Switch("false keeps the runner for more jobs. Serve ignores it."),
    "common-labels": Switch("false leaves out self-hosted, Linux and the architecture."),
    "capacity-wait": Duration("How long to keep trying while every offer is refused.", "20m"),
    "offer-order": Choice("Whether offers are tried as listed, or the cheapest first.", ORDERS),
    "fallback": Items("More sources, tried in order. Each inherits the entry's keys."),
    "max-machines": Number("For serve: the most machines at once. Default: 8.", MAX_RUNNERS),
    "allow-forks": Switch("true lets a fork's job run on this entry's cloud machines."),
}
DECLARED: dict[str, Key] = {
    **_OF_A_WHOLE_ENTRY,
    **COMMON_KEYS,
    **{name: key for kind in KINDS.values() for name, key in kind.keys.items()},
}
ENTRY_KEYS = tuple(_OF_A_WHOLE_ENTRY)
SOURCE_KEYS = tuple(COMMON_KEYS)
ALL_KEYS = tuple(DECLARED)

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


def read_labels(fields: Fields, key: str) -> tuple[str, ...]:
    labels = fields.texts(key, LABEL)
    if len(labels) > _MAX_LABELS:
        raise fields.error(key, f"has {len(labels)} labels", f"Give at most {_MAX_LABELS}")
    # Stop is given the output 'label', and would read such a label as a list of others.
    for label in filter(is_collection, labels):
        plain = label.strip("[]{} ") or "gpu"
        raise fields.error(
            key, f"has the label {label!r}, which reads as a list", f"Write '{key}: {plain}'"
        )
    return labels
