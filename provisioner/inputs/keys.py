"""Every name that a user can type."""

import difflib
from collections.abc import Callable

from provisioner.inputs.fields import Fields, Form

INPUTS = (
    "mode",
    "runs-on-list",
    "github-token",
    "gh-personal-access-token",
    "workflow-token",
    "aws-access-key",
    "aws-secret-key",
    "aws-region",
    "label",
    "max-lifetime",
    "pre-runner-script",
    "organization",
    "runner-group-id",
    "ec2-instance-id",
    "dry-run",
    "all-repositories",
)
# An entry has these once; its fallback items cannot change them.
ENTRY_KEYS = ("runs-on", "count", "one-job", "fallback")
SOURCE_KEYS = (
    "max-lifetime",
    "aws-timebomb",
    "boot-timeout",
    "idle-timeout",
    "pre-runner-script",
    "tags",
)
EC2_KEYS = (
    "aws-type",
    "aws-ami",
    "aws-disk",
    "aws-spot",
    "aws-region",
    "aws-subnet",
    "aws-security-group",
    "aws-instance-profile",
)
ALL_KEYS = ENTRY_KEYS + SOURCE_KEYS + EC2_KEYS

# Ignoring one of these would spend money in a way that the user did not ask for.
_UNSUPPORTED = {
    "gpu": "Name the instance types in 'aws-type'",
    "ec2-instance-type": "Name the instance types in 'aws-type', in an entry of 'runs-on-list'",
    "test-matrix": "Use 'count', or one entry for each shard",
    "capacity-wait": "Remove it, and list more types, subnets or 'fallback' regions",
    "max-hourly-price": "Remove it, and list only types that you would pay for",
    "aws-capacity-reservation": "Remove it; an open reservation matches by itself",
}
_OTHER_BACKENDS = ("gcp-", "slurm-", "ssh-host", "ssh-dir")

LABEL = Form(
    r"[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]{1,256}",
    "a label of at most 256 printable characters",
)
REGION = Form(r"[a-z]{2,4}(-[a-z]+){1,3}-[0-9]{1,2}", "a region such as us-east-1")


def refuse_unsupported(fields: Fields) -> None:
    for key, value in fields.values.items():
        if key in _UNSUPPORTED and str(value).strip().lower() not in ("false", "0"):
            raise fields.error(key, f"is not supported by this version. {_UNSUPPORTED[key]}")


def refuse_other_backends(fields: Fields) -> None:
    for key in fields.values:
        if key.startswith(_OTHER_BACKENDS):
            raise fields.error(key, "is not supported by this version. Use EC2's 'aws-' keys")


def warn_of_near_misses(fields: Fields, warn: Callable[[str], None]) -> None:
    """People pass whole matrix rows, so a foreign key is no error; but a typo should be seen."""
    for key in fields.values:
        if key not in ALL_KEYS:
            cutoff = 0.6 if key.startswith("aws") else 0.85
            if close := difflib.get_close_matches(key[:64], ALL_KEYS, n=1, cutoff=cutoff):
                warn(f"{fields.where} {key!r} is unknown and ignored. Did you mean {close[0]!r}?")
