"""What each of EC2's refusals rules out, and what the user can do about it."""

import re
from collections.abc import Callable
from dataclasses import replace

from provisioner.backends.ec2 import free_plan, instance_types
from provisioner.backends.ec2.api import CREDENTIALS_REMEDY, SHORTAGES
from provisioner.backends.ec2.quotas import VcpuQuota
from provisioner.backends.ec2.source import EC2, Ec2Source
from provisioner.model import Alike, Machine, Market, Offer, Quota, Refusal

# Given a region, a type and a market, this returns the quota that such a machine draws on.
_FindQuota = Callable[[str, str, Market], VcpuQuota]

_QUOTAS = ("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded")
_MORE_CHOICE = "List more types in 'aws-type', subnets in other zones, or 'fallback' regions."
# Each code, or prefix of one, has two things: what another offer in the region must share with the
# refused one to be ruled out too, and the remedy.
_PERMANENT: dict[str, tuple[tuple[str, ...], str]] = {
    "Unsupported": (
        ("zone_or_subnet", "machine_type"),
        "Choose a zone or region that has this type.",
    ),
    "InvalidSubnetID": (("subnet",), "Give 'aws-subnet' a subnet of this region."),
    "InvalidAMIID": (
        ("source",),
        "Give 'aws-ami' an image that exists in this region and is shared with this account.",
    ),
    "SsmInvalidParameter": (("source",), "Give 'aws-ami' an image, or a parameter that exists."),
    "SsmAccessDenied": (("source",), "Allow ssm:GetParameters for the image's parameter."),
    "InvalidGroup": (("source",), "Give 'aws-security-group' groups of the subnet's VPC."),
    "InvalidBlockDeviceMapping": (("source",), "Check the device and size in 'aws-disk'."),
    "VPCIdNotSpecified": (("source",), "The region has no default VPC: set 'aws-subnet'."),
    "MissingInput": (
        ("source", "zone_or_subnet"),
        "The default VPC has no subnet there: set 'aws-subnet'.",
    ),
    "PendingVerification": ((), "Wait for AWS's e-mail that confirms this region."),
    "OptInRequired": (("source",), "Enable the region, or accept the image's Marketplace terms."),
    "AuthFailure": (("source",), CREDENTIALS_REMEDY),
    "ExpiredToken": ((), CREDENTIALS_REMEDY),
    "InvalidClientTokenId": ((), CREDENTIALS_REMEDY),
    "RequestExpired": ((), CREDENTIALS_REMEDY),
    "SignatureDoesNotMatch": ((), CREDENTIALS_REMEDY),
}
_KEY_REMEDY = (
    "A volume could not be made, most often because these credentials may not use the KMS key that "
    "encrypts it. Check the key of the image, and the account's default key for EBS."
)
# A pending instance can die of a mistake in the entry. These are the reasons and their remedies.
_DIED_OF_THE_ENTRY = {
    "Client.InternalError": _KEY_REMEDY,
    "Client.InvalidKMSKey": _KEY_REMEDY,
    "Client.InvalidSnapshot": "Use an image and block devices whose snapshots still exist.",
}
_PASSING: dict[str, tuple[tuple[str, ...], str]] = {
    **dict.fromkeys(
        SHORTAGES, (("zone_or_subnet", "machine_type", "market", "reservation"), _MORE_CHOICE)
    ),
    "InsufficientFreeAddressesInSubnet": (("subnet",), "Add another subnet to 'aws-subnet'."),
    "VolumeLimitExceeded": ((), "Delete unused EBS volumes, or raise the region's storage quota."),
}


def refusal_for(
    offer: Offer[Ec2Source],
    code: str,
    detail: str,
    find_quota: _FindQuota = lambda _, name, market: VcpuQuota.of(name, market),
) -> Refusal:
    def refusal(rules_out: Callable[[Offer], bool], remedy: str, permanent: bool = True) -> Refusal:
        return Refusal(
            reason=f"{code}: {detail}" if detail else code,
            remedy=offer.source.in_users_words(remedy),
            permanent=permanent,
            brief=code if code in (*SHORTAGES, *_QUOTAS, "Unsupported") else "",
            rules_out=rules_out,
        )

    if code in _QUOTAS:
        # The message for spot gives no number.
        stated = re.search(r"vCPU limit of ([0-9]+)", detail)
        if stated:
            kind = replace(VcpuQuota.of(offer.machine_type, offer.market), limit=int(stated[1]))
        else:
            kind = find_quota(offer.place.name, offer.machine_type, offer.market)
        quota = _over_quota(offer, kind)
        # A quota that is only used up may free itself. One below a single machine will not.
        too_low = quota.limit is not None and quota.limit < quota.need
        refused = refusal(
            lambda other: _same_quota(offer, other, kind), _quota_remedy(offer, kind), too_low
        )
        return replace(refused, vcpus=instance_types.size(offer.machine_type) or 0, quota=quota)
    if code == "UnauthorizedOperation":
        # A policy can allow some types, markets or subnets and not others.
        alike = Alike(offer, "source", "machine_type", "market", "subnet", "reservation")
        return refusal(alike, _permission_remedy(offer))
    if offer.reservation and "reservation" in f"{code} {detail}".lower():
        # A full reservation may empty, and a block that is yet to begin will begin.
        remedy = f"Check that {offer.reservation} is active and has a free instance."
        room = (offer.machine_type, offer.zone, offer.market)
        return replace(
            refusal(Alike(offer, "reservation"), remedy, False),
            quota=Quota(used_by=lambda m: int((m.machine_type, m.zone, m.market) == room)),
        )
    if code == "AuthFailure.ServiceLinkedRoleCreationNotPermitted":
        return refusal(
            lambda other: _is_on_ec2(other) and other.market is Market.SPOT,
            "Run once: aws iam create-service-linked-role --aws-service-name spot.amazonaws.com",
        )
    if code == "NoCredentials":
        return refusal(_is_on_ec2, CREDENTIALS_REMEDY)
    if free_plan.REFUSAL in detail:
        return refusal(_is_on_ec2, free_plan.REMEDY)
    if code == "Blocked":
        return refusal(_is_on_ec2, "AWS has blocked this account: contact its support.")
    for table in (_PASSING, _PERMANENT):
        if row := table.get(code) or table.get(code.partition(".")[0]):
            refused = refusal(Alike(offer, *row[0]), row[1], table is _PERMANENT)
            # Every machine of the region holds some of its storage and of its addresses.
            is_held = code in ("VolumeLimitExceeded", "InsufficientFreeAddressesInSubnet")
            return replace(refused, quota=Quota(used_by=lambda _: 1) if is_held else None)
    # The codes that remain are shared by many faults, which only the text tells apart.
    text = detail.lower().replace(" ", "")
    if "instanceprofile" in text or code == "NoSuchEntity":
        return refusal(
            Alike(offer, "source"),
            "Give 'aws-instance-profile' the name of an instance profile; a role is not one.",
        )
    if "instancetype" in text or offer.machine_type in text:
        return refusal(
            Alike(offer, "source", "machine_type", "market"),
            "Check that the region has this 'aws-type', and that it suits the image.",
        )
    shared: tuple[str, ...] = ("subnet",) if "subnet" in text else ()
    if not code.startswith(("InvalidParameter", "MissingParameter")):
        shared = ("machine_type", "market", "subnet")
    return refusal(Alike(offer, "source", *shared), "Correct the entry as EC2's message says.")


def late_refusal_for(offer: Offer[Ec2Source], state_reason: str) -> Refusal | None:
    """Returns the refusal if EC2 accepted a launch, and then found no room or made no volume."""
    code, _, detail = state_reason.partition(": ")
    if remedy := _DIED_OF_THE_ENTRY.get(".".join(code.split(".")[:2])):
        alike = Alike(offer, "source")
        return Refusal(reason=state_reason, remedy=remedy, permanent=True, rules_out=alike)
    code = code.partition(".")[2]
    return refusal_for(offer, code, detail) if code in _PASSING else None


def _is_on_ec2(offer: Offer) -> bool:
    return offer.place.backend == EC2


def _over_quota(offer: Offer, kind: VcpuQuota) -> Quota:
    def used_by(machine: Machine) -> int:
        is_same = kind.covers(machine.machine_type, machine.market)
        return (instance_types.size(machine.machine_type) or 1) if is_same else 0

    need = instance_types.size(offer.machine_type) or 1
    return Quota(used_by=used_by, need=need, limit=kind.limit)


def _same_quota(offer: Offer, other: Offer, kind: VcpuQuota) -> bool:
    # A reservation has taken its share of the quota already.
    if not Alike(offer, "reservation")(other):
        return False
    if not kind.covers(other.machine_type, other.market):
        return False
    refused, asked = (instance_types.size(each.machine_type) for each in (offer, other))
    if refused is None or asked is None:
        return other.machine_type == offer.machine_type
    return asked >= refused


def _quota_remedy(offer: Offer, kind: VcpuQuota) -> str:
    return (
        f'Raise the vCPU quota "{kind.name}" in {offer.place} (Service Quotas > Amazon EC2); a new '
        "account's GPU quota is 0."
    )


def _permission_remedy(offer: Offer[Ec2Source]) -> str:
    """Names what this launch needs beyond a plain one, which an older role may lack."""
    source = offer.source
    remedy = "Allow ec2:RunInstances and ec2:CreateTags for these credentials"
    if source.instance_profile:
        remedy += ", iam:PassRole for the role in 'aws-instance-profile'"
    if offer.placement_group:
        remedy += ", ec2:RunInstances on placement-group/* for the reservation's group"
    if '"SnapshotId"' in source.block_devices:
        remedy += ", ec2:RunInstances on snapshot/* (OwnSnapshots=true in the role's stack)"
    return f"{remedy}. If the role limits regions, types, subnets or repositories, check those."
