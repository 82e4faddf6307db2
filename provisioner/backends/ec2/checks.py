"""The doctor's questions to AWS. None of them makes anything."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from provisioner.backends.ec2 import free_plan, images, instance_types, lookups, routes
from provisioner.backends.ec2.api import Ec2Api, Ec2Error, NotPermitted
from provisioner.backends.ec2.offers import OfferBuilder
from provisioner.backends.ec2.parameters import send_launch
from provisioner.backends.ec2.quotas import GPU_TYPES, VcpuQuota, read_quota
from provisioner.backends.ec2.refusals import refusal_for
from provisioner.backends.ec2.source import Ec2Source
from provisioner.errors import InputError, NoOffers, ProvisionerError, Transient
from provisioner.model import Check, CheckStatus, Market, Offer, Payload, Place
from provisioner.runtime.clock import Clock

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import (
        FilterTypeDef,
        ImageTypeDef,
        InstanceTypeInfoTypeDef,
        RunInstancesRequestTypeDef,
    )

T = TypeVar("T")

_TRY_AGAIN = "Check AWS's status and this machine's network, then run again."


class Checker:
    """A fault is a warning while the source still has an offer, and otherwise a failure."""

    def __init__(
        self, api: Ec2Api, clock: Clock, place: Place, find: Callable[[], Sequence[object]]
    ) -> None:
        self._api = api
        self._clock = clock
        self._region = place.name
        self._find = find
        self._checks: list[Check] = []

    def run(self, wanted: Mapping[Ec2Source, int] | None, sample: Payload) -> list[Check]:
        if self._check_identity():
            self._check_listing()
            self._check_plan()
            if wanted is None:
                markets = (Market.ON_DEMAND, Market.SPOT)
                self._check_quotas({(name, market): 1 for name in GPU_TYPES for market in markets})
            for source, count in (wanted or {}).items():
                self._check_source(source, count, sample)
        return list(dict.fromkeys(self._checks))

    def _add(self, name: str, status: CheckStatus, detail: str, fix: str = "") -> None:
        fix = "" if status is CheckStatus.OK else fix
        self._checks.append(Check(f"{self._region}: {name}", status, detail, fix))

    def _ask(
        self, name: str, question: Callable[[], T], fix: str, lack: CheckStatus = CheckStatus.FAILED
    ) -> T | None:
        """Returns the answer.

        If there is none, it records a check that says so and returns None.
        """
        try:
            return question()
        except NotPermitted as error:
            self._add(name, CheckStatus.NOT_CHECKED, error.code, error.remedy)
        except Ec2Error as error:
            self._add(name, lack, error.cause, error.remedy or fix)
        except Transient as error:
            self._add(name, lack, str(error), _TRY_AGAIN)
        return None

    def _check_identity(self) -> bool:
        identity = self._ask(
            "AWS identity",
            lambda: self._api.call_service("sts", self._region, lambda s: s.get_caller_identity()),
            self._api.credentials_remedy,
        )
        if identity:
            self._add("AWS identity", CheckStatus.OK, identity["Arn"])
        return self._checks[-1].status is not CheckStatus.FAILED

    def _check_plan(self) -> None:
        # Most accounts are older than the plans and have none, and older roles may not ask.
        with suppress(ProvisionerError):
            if free_plan.is_on_it(self._api):
                detail = "it allows no GPU machine"
                self._add("AWS plan", CheckStatus.FAILED, detail, free_plan.REMEDY)

    def _check_listing(self) -> None:
        """Checks the listing. A denial fails, because stop and reap need this very call."""
        try:
            self._find()
        except ProvisionerError as error:
            self._add("listing", CheckStatus.FAILED, error.cause, error.remedy or _TRY_AGAIN)
        else:
            self._add("listing", CheckStatus.OK, "stop and reap can find machines")

    def _check_source(self, source: Ec2Source, count: int, sample: Payload) -> None:
        def warn(text: str) -> None:
            self._add("offers", CheckStatus.WARNING, text)

        try:
            menu = OfferBuilder(self._api, source, self._clock.now(), warn).menu()
        except (NoOffers, InputError) as error:
            self._checks.append(Check.failed(f"{self._region}: offers", error))
            return
        offers = menu.offers
        source = replace(source, types=tuple(dict.fromkeys(o.machine_type for o in offers)))
        types = self._ask(
            "instance types",
            lambda: lookups.describe_types(self._api, self._region, source.types),
            _TRY_AGAIN,
        )
        for architecture in menu.images:
            own = {o.machine_type for o in offers if o.architecture == architecture}
            self._check_image(source, architecture, own, types or {})
        if (zones := self._check_subnets(source)) is not None:
            offers = [offer for offer in offers if offer.subnet in (None, *zones)]
        self._check_routes(source)
        offers = self._check_offerings(source, offers)
        needs: dict[tuple[str, Market], int] = {}
        for offer in (offer for offer in offers if not offer.reservation):
            cores = (
                (types or {}).get(offer.machine_type, {}).get("VCpuInfo", {}).get("DefaultVCpus")
            )
            need = count * (cores or instance_types.size(offer.machine_type) or 1)
            needs[offer.machine_type, offer.market] = need
        self._check_quotas(needs)
        self._check_launches(offers, menu.images, sample)

    def _check_image(
        self,
        source: Ec2Source,
        for_architecture: str,
        names: Collection[str],
        types: Mapping[str, InstanceTypeInfoTypeDef],
    ) -> None:
        image = self._ask(
            "image",
            lambda: images.image_of(self._api, source, for_architecture),
            source.in_users_words(
                "Give 'aws-ami' an image of this region that is shared with this account."
            ),
        )
        if image is None:
            return
        architecture = image["Architecture"]
        found = f"{image['ImageId']} is {architecture}"
        misfits = [
            name
            for name, info in types.items()
            if name in names and architecture not in info["ProcessorInfo"]["SupportedArchitectures"]
        ]
        self._add(
            "image",
            _grade(len(misfits), len(names)),
            found + (f", which {', '.join(misfits)} cannot run" if misfits else ""),
            source.in_users_words(
                "Use an image that suits the types, or move them to a 'fallback' item."
            ),
        )

    def _check_subnets(self, source: Ec2Source) -> dict[str, str] | None:
        if not source.subnets:
            return {}  # The trial launch shows whether there is a default VPC.
        fix = source.in_users_words("Give 'aws-subnet' subnets of this region and account.")
        zones = self._ask("subnets", lambda: lookups.zones_of(self._api, source), fix)
        if zones is not None:
            details = [f"{name} is in {zones.get(name, 'no zone here')}" for name in source.subnets]
            status = _grade(len(source.subnets) - len(zones), len(source.subnets))
            self._add("subnets", status, ", ".join(details), fix)
        return zones

    def _check_offerings(
        self, source: Ec2Source, offers: list[Offer[Ec2Source]]
    ) -> list[Offer[Ec2Source]]:
        """Returns the offers that are not known to be impossible."""

        def read(ec2: EC2Client) -> list[tuple[str, str]]:
            pages = ec2.get_paginator("describe_instance_type_offerings").paginate(
                LocationType="availability-zone", Filters=[_only(source)]
            )
            items = [item for page in pages for item in page["InstanceTypeOfferings"]]
            return [(item["InstanceType"], item["Location"]) for item in items]

        name = "types in zones"
        offered = self._ask(
            name, lambda: self._api.call(self._region, read, attempts=3), _TRY_AGAIN
        )
        if offered is None or not offers:
            return offers
        possible = [
            offer
            for offer in offers
            if any(
                kind == offer.machine_type and offer.zone in (None, zone) for kind, zone in offered
            )
        ]
        offered_in: dict[str, list[str]] = {}
        for kind in source.types:
            zones = sorted(zone for offered_kind, zone in offered if offered_kind == kind)
            lacking = {
                o.zone or self._region
                for o in offers
                if o.machine_type == kind and o not in possible
            }
            if not lacking:
                offered_in.setdefault(", ".join(zones), []).append(kind)
                continue
            self._add(
                name,
                CheckStatus.WARNING if possible else CheckStatus.FAILED,
                f"{kind} is not offered in {', '.join(sorted(lacking))}",
                f"Use a subnet in {', '.join(zones)}." if zones else "Use another type or region.",
            )
        for where, kinds in offered_in.items():
            verb = "is" if len(kinds) == 1 else "are"
            self._add(name, CheckStatus.OK, f"{', '.join(kinds)} {verb} offered in {where}")
        return possible

    def _check_routes(self, source: Ec2Source) -> None:
        """A fault is only a warning, since a proxy or a narrower route may still reach GitHub."""
        name = "route out"
        found = self._ask(
            name, lambda: routes.obstacles(self._api, source), _TRY_AGAIN, CheckStatus.NOT_CHECKED
        )
        alike: dict[tuple[str, str] | None, list[str]] = {}
        for subnet, obstacle in (found or {}).items():
            alike.setdefault(obstacle, []).append(subnet)
        for obstacle, subnets in alike.items():
            where = ", ".join(subnets) if source.subnets or len(alike) > 1 else "the default VPC"
            if obstacle:
                self._add(name, CheckStatus.WARNING, f"{where}: {obstacle[0]}", obstacle[1])
            else:
                self._add(name, CheckStatus.OK, f"{where}: there is a route to the internet")

    def _check_quotas(self, of_types: Mapping[tuple[str, Market], int]) -> None:
        """Checks each quota against the smallest of the types that draw on it."""
        needs: dict[VcpuQuota, int] = {}
        for kind, need in sorted(of_types.items(), key=lambda item: item[1]):
            if not any(quota.covers(*kind) for quota in needs):
                needs[self._quota(*kind)] = need
        short = [q for q, need in needs.items() if q.limit is not None and q.limit < need]
        for quota, need in needs.items():
            if quota.limit is not None:
                self._add(
                    _title(quota),
                    _grade(len(short), len(needs)) if quota in short else CheckStatus.OK,
                    f"{quota.limit} vCPUs" + (f", and {need} are needed" if need > 1 else ""),
                    "Unless you have asked for more already, run: "
                    "aws service-quotas request-service-quota-increase --service-code ec2"
                    f" --region {self._region} --quota-code {quota.code}"
                    f" --desired-value {max(need, 8)}",
                )

    def _quota(self, machine_type: str, market: Market) -> VcpuQuota:
        usual = VcpuQuota.of(machine_type, market)
        fix = "Look the quota up under Service Quotas > Amazon EC2."
        read = partial(read_quota, self._api, self._region, machine_type, market, attempts=3)
        found = self._ask(_title(usual), read, fix, lack=CheckStatus.NOT_CHECKED)
        if found and found.code is None:
            self._add(_title(usual), CheckStatus.NOT_CHECKED, "its code is not known", fix)
        return found or usual

    def _check_launches(
        self, offers: Sequence[Offer[Ec2Source]], found: Mapping[str, ImageTypeDef], sample: Payload
    ) -> None:
        """Tries a dry run of each offer until EC2 would accept one in each market."""
        outcomes: dict[Market, tuple[Offer[Ec2Source], tuple[str, str] | None]] = {}
        for offer in offers:
            if offer.market not in outcomes or outcomes[offer.market][1]:
                fault = self._try_launch(offer, found[offer.architecture], sample)
                outcomes[offer.market] = (offer, fault)
        refused = sum(fault is not None for _, fault in outcomes.values())
        for offer, fault in outcomes.values():
            if fault is None:
                self._add("trial launch", CheckStatus.OK, f"EC2 would accept {offer}")
            else:
                status = _grade(refused, len(outcomes))
                self._add("trial launch", status, f"{offer}: {fault[0]}", fault[1])

    def _try_launch(
        self, offer: Offer[Ec2Source], image: ImageTypeDef, sample: Payload
    ) -> tuple[str, str] | None:
        """Returns the reason and the fix if EC2 would refuse the launch."""
        warn = partial(self._add, "disk", CheckStatus.WARNING)
        try:
            send_launch(self._send_dry, offer, image, sample, warn)
        except Ec2Error as error:
            refusal = refusal_for(offer, error.code, error.detail)
            return refusal.reason, refusal.remedy
        except Transient as error:
            return str(error), _TRY_AGAIN
        return None

    def _send_dry(self, request: RunInstancesRequestTypeDef) -> None:
        request["DryRun"] = True
        try:
            self._api.call(self._region, lambda ec2: ec2.run_instances(**request), attempts=3)
        except Ec2Error as error:
            if error.code != "DryRunOperation":
                raise


def _title(quota: VcpuQuota) -> str:
    return f"{quota.market.value} vCPU quota for {quota.group}"


def _only(source: Ec2Source) -> FilterTypeDef:
    return {"Name": "instance-type", "Values": source.types}


def _grade(bad: int, of: int) -> CheckStatus:
    return CheckStatus.OK if not bad else CheckStatus.WARNING if bad < of else CheckStatus.FAILED
