"""The steps that get an account enough vCPU quota for its entries. A new one has none for GPUs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.steps import State, Step
from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.quotas import VcpuQuota, pending_limit, read_limit, request_limit
from provisioner.errors import ProvisionerError
from provisioner.model import Offer, Request

# With room for two of the smallest machines, one job need not wait for another.
_LEAST_TO_REQUEST = 8


@dataclass
class QuotaNeed:
    region: str
    quota: VcpuQuota
    vcpus: int
    limit: int | None = None  # This is None if it cannot be read.
    pending: int | None = None

    def __str__(self) -> str:
        return f'"{self.quota.name}" in {self.region}'


def read_needs(api: Ec2Api, planned: Sequence[tuple[Request, Sequence[Offer]]]) -> list[QuotaNeed]:
    """Returns what it takes to run the smallest machines of any one entry."""
    most: dict[tuple[str, VcpuQuota], int] = {}
    for entry, offers in planned:
        least: dict[tuple[str, VcpuQuota], int] = {}
        for offer in offers:
            # A reservation took its quota when it was made.
            if offer.hardware and not offer.reservation:
                key = (offer.place.name, VcpuQuota.of(offer.machine_type, offer.market))
                vcpus = entry.count * offer.hardware.vcpus
                least[key] = min(vcpus, least.get(key, vcpus))
        most |= {key: max(vcpus, most.get(key, 0)) for key, vcpus in least.items()}
    needs = [QuotaNeed(*key, vcpus) for key, vcpus in most.items()]
    for need in needs:
        if code := need.quota.code:
            with suppress(ProvisionerError):  # The rest of the set-up does not depend on this.
                need.limit = read_limit(api, need.region, code)
                if need.limit < need.vcpus:
                    need.pending = pending_limit(api, need.region, code)
    return needs


def quota_steps(api: Ec2Api, need: QuotaNeed, dialogue: Dialogue) -> list[Step]:
    code, wanted = need.quota.code, max(need.vcpus, _LEAST_TO_REQUEST)
    page = f"https://{need.region}.console.aws.amazon.com/servicequotas/home/services/ec2/quotas"
    if need.limit is None or code is None:
        text = f"Check that {need} is {need.vcpus} or more,\nsince it could not be read:\n  {page}"
        return [Step(State.BY_HAND, text)]
    if need.limit >= need.vcpus:
        return [Step(State.IN_PLACE, f"{need.limit} vCPUs of {need}.")]
    wait = Step(
        State.BY_HAND,
        f"Wait for AWS to grant {need.pending or wanted} vCPUs in {need.region}, which can take "
        f"days.\nUntil then, no such {need.quota.market.value} machine can start there.",
    )
    if need.pending is not None:
        return [wait]
    short = f"The quota {need} is {need.limit} vCPUs, and {need.vcpus} are needed."
    if not dialogue.agrees(f"{short}\nAsk AWS for {wanted}? A quota is free.", default=True):
        return [Step(State.BY_HAND, f"Raise {need} to {need.vcpus} or more:\n  {page}/{code}")]
    request = partial(request_limit, api, need.region, code, wanted)
    return [Step(State.TO_DO, f"Ask AWS for {wanted} vCPUs of {need}.", request), wait]
