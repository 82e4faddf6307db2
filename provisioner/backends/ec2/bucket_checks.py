"""Doctor's checks of the store."""

import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from provisioner.backends.ec2.api import Ec2Error
from provisioner.backends.ec2.bucket import Bucket
from provisioner.backends.ec2.role_stack import RoleStack, Stack, who_else_controls
from provisioner.errors import ProvisionerError
from provisioner.model import Check, CheckStatus
from provisioner.model.store import KEPT_DAYS, key_of
from provisioner.runtime.clock import Clock

_STACK_TAG = "aws:cloudformation:stack-name"


def check_bucket(bucket: Bucket, clock: Clock, default_branch: str | None) -> list[Check]:
    try:
        checks = [_check_writes(bucket)]
    except ProvisionerError as error:
        return [Check.failed("store", error)]
    stack = cache(partial(_stack_behind, bucket, clock))
    questions: dict[str, Callable[[], tuple[CheckStatus, str, str]]] = {
        "privacy": lambda: _privacy(bucket),
        "expiry": lambda: _expiry(bucket),
        "trust": lambda: _trust(stack(), default_branch),
        "deadline": lambda: _deadline(stack()),
    }
    for name, question in questions.items():
        try:
            checks.append(Check(f"store: {name}", *question()))
        except ProvisionerError as error:
            checks.append(Check(f"store: {name}", CheckStatus.NOT_CHECKED, error.cause.rstrip(".")))
    return checks


def _check_writes(bucket: Bucket) -> Check:
    """This leaves one small object, which expires with the machines' own."""
    key = key_of(f"doctor-{uuid.uuid4().hex}", "trial")
    bucket.change(key, lambda _: "first")
    bucket.link(key, 0)
    bucket.keys_in(key.rpartition("/")[0])
    try:
        bucket.write(key, b"second", IfNoneMatch="*")
    except Ec2Error as error:
        if error.code != "PreconditionFailed":
            raise
        return Check("store", CheckStatus.OK, f"{bucket.address} in {bucket.region} can be written")
    detail = f"{bucket.address} ignores the condition of a write, so writers could lose changes"
    return Check("store", CheckStatus.FAILED, detail, "Use S3, or a service that has If-Match.")


def _setting(bucket: Bucket, operation: str, field: str) -> Any:
    """Returns None for a setting that the bucket lacks, which S3 reports as an error."""
    try:
        return bucket.call(operation)[field]
    except Ec2Error as error:
        if error.code.startswith("NoSuch"):
            return None
        raise


def _privacy(bucket: Bucket) -> tuple[CheckStatus, str, str]:
    blocks = _setting(bucket, "get_public_access_block", "PublicAccessBlockConfiguration") or {}
    if blocks.get("IgnorePublicAcls") and blocks.get("RestrictPublicBuckets"):
        return CheckStatus.OK, "public access is blocked", ""
    detail = "the bucket does not block public access, and it holds runners' keys"
    return CheckStatus.WARNING, detail, "Turn on Block Public Access for it."


def _expiry(bucket: Bucket) -> tuple[CheckStatus, str, str]:
    rules = _setting(bucket, "get_bucket_lifecycle_configuration", "Rules") or []
    found = []
    for name, wanted in KEPT_DAYS.items():
        folder = f"{bucket.address.prefix}{name}/"
        days = min(filter(None, (_days_for(folder, rule) for rule in rules)), default=0)
        found.append(f"{folder} expires after {days} days")
        if days < wanted:
            detail = (
                f"{found[-1]}, while it is in use" if days else f"nothing in {folder} ever expires"
            )
            fix = f"Give the bucket a lifecycle rule that expires {folder} after {wanted} days."
            return CheckStatus.WARNING, detail, fix
    return CheckStatus.OK, "; ".join(found), ""


def _days_for(folder: str, rule: dict[str, Any]) -> int | None:
    """Returns None unless the rule expires all that is in the folder."""
    covers = rule.get("Filter", rule)
    is_by_prefix = not covers.keys() & {"Tag", "And"}
    applies = is_by_prefix and folder.startswith(covers.get("Prefix", ""))
    return (
        rule.get("Expiration", {}).get("Days") if applies and rule["Status"] == "Enabled" else None
    )


def _stack_behind(bucket: Bucket, clock: Clock) -> Stack | None:
    tags = {t["Key"]: t["Value"] for t in _setting(bucket, "get_bucket_tagging", "TagSet") or []}
    name = tags.get(_STACK_TAG)
    stack = RoleStack(bucket.api, clock, bucket.region, name).read() if name else None
    return stack if stack and stack.is_ours else None


def _deadline(stack: Stack | None) -> tuple[CheckStatus, str, str]:
    if stack and stack.has_backstop:
        return CheckStatus.OK, "its stack has a function that ends expired machines", ""
    detail = "no function is known to end a hung EC2 machine, which could then pass the budget"
    return CheckStatus.WARNING, detail, "Run 'provisioner init', whose stack has one."


def _trust(stack: Stack | None, branch: str | None) -> tuple[CheckStatus, str, str]:
    if not (stack and branch):
        unknown = "the role behind it" if branch else "the default branch"
        return CheckStatus.NOT_CHECKED, f"{unknown} is not known", ""
    if warning := who_else_controls(stack.subjects, branch):
        return CheckStatus.WARNING, "the role trusts more than the default branch", warning
    return CheckStatus.OK, f"the role trusts only {branch}", ""
