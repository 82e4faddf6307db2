"""The steps that get an account enough vCPU quota for its entries. A new one has none for GPUs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.steps import State, Step
from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.quotas import (
    MOST_OPEN_REQUESTS,
    KnownQuotas,
    TooManyOpenRequests,
    VcpuQuota,
    open_requests,
    request_limit,
)
from provisioner.errors import ProvisionerError
from provisioner.model import Market, Offer, Request

# With room for two of the smallest machines, one job need not wait for another.
_LEAST_TO_REQUEST = 8


@dataclass
class QuotaNeed:
    region: str
    quota: VcpuQuota
    vcpus: int
    open_requests: dict[str, int]  # The region's needs share these, by the quota's code.

    def __str__(self) -> str:
        return f'"{self.quota.name}" in {self.region}'


def read_needs(api: Ec2Api, planned: Sequence[tuple[Request, Sequence[Offer]]]) -> list[QuotaNeed]:
    """Returns what it takes to run the smallest machines of any one entry."""
    quotas = KnownQuotas(api, attempts=6)
    most: dict[tuple[str, VcpuQuota], int] = {}
    for entry, offers in planned:
        least: dict[tuple[str, VcpuQuota], int] = {}
        for offer in offers:
            # A reservation took its quota when it was made.
            if offer.hardware and not offer.reservation:
                key = (
                    offer.place.name,
                    quotas.of(offer.place.name, offer.machine_type, offer.market),
                )
                vcpus = entry.count * offer.hardware.vcpus
                least[key] = min(vcpus, least.get(key, vcpus))
        most |= {key: max(vcpus, most.get(key, 0)) for key, vcpus in least.items()}
    waiting: dict[str, dict[str, int]] = {region: {} for region, _ in most}
    for region in {r for (r, q), vcpus in most.items() if q.limit is not None and q.limit < vcpus}:
        with suppress(ProvisionerError):  # The rest of the set-up does not depend on this.
            waiting[region] = open_requests(api, region)
    return [QuotaNeed(region, q, vcpus, waiting[region]) for (region, q), vcpus in most.items()]


def quota_steps(api: Ec2Api, needs: Sequence[QuotaNeed], dialogue: Dialogue) -> list[Step]:
    """AWS takes few requests at once, so on-demand comes first: every job can fall back to it."""
    in_order = sorted(needs, key=lambda need: need.quota.market is Market.SPOT)
    return [step for need in in_order for step in _steps_for(api, need, dialogue)]


def _steps_for(api: Ec2Api, need: QuotaNeed, dialogue: Dialogue) -> list[Step]:
    code, limit, wanted = need.quota.code, need.quota.limit, max(need.vcpus, _LEAST_TO_REQUEST)
    page = f"https://{need.region}.console.aws.amazon.com/servicequotas/home/services/ec2/quotas"
    if limit is None or code is None:
        text = f"Check that {need} is {need.vcpus} or more,\nsince it could not be read:\n  {page}"
        return [Step(State.BY_HAND, text)]
    if limit >= need.vcpus:
        return [Step(State.IN_PLACE, f"{limit} vCPUs of {need}.")]
    wait = Step(
        State.BY_HAND,
        f"Wait for AWS to grant {need.open_requests.get(code, wanted)} vCPUs in {need.region}, "
        f"which can take days.\nUntil then, no such {need.quota.market.value} machine can start "
        "there.",
    )
    if code in need.open_requests:
        return [wait]
    later = Step(
        State.BY_HAND,
        f"Once AWS has answered the region's open requests, run init again to raise\n"
        f"{need} to {wanted}.",
    )
    if len(need.open_requests) >= MOST_OPEN_REQUESTS:
        return [later]
    short = f"The quota {need} is {limit} vCPUs, and {need.vcpus} are needed."
    if not dialogue.agrees(f"{short}\nAsk AWS for {wanted}? A quota is free.", default=True):
        return [Step(State.BY_HAND, f"Raise {need} to {need.vcpus} or more:\n  {page}/{code}")]
    need.open_requests[code] = wanted

    def request() -> Step | None:
        try:
            request_limit(api, need.region, code, wanted)
        except TooManyOpenRequests:
            return later
        return None

    return [Step(State.TO_DO, f"Ask AWS for {wanted} vCPUs of {need}.", request), wait]
