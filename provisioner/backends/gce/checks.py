"""The doctor's questions to Compute Engine. None of them makes anything."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import CALL_OPTIONS, GceApi, GceDenied, GceError
from provisioner.backends.gce.declaration import GceSource
from provisioner.backends.gce.offers import offers_of
from provisioner.backends.gce.parameters import image_path, region_of, subnet_path
from provisioner.errors import InputError, NoOffers, ProvisionerError
from provisioner.model import Check, CheckStatus, Market, Offer, Place
from provisioner.model.gpu import Gpu

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Image

_TRY_AGAIN = "Check Google Cloud's status and this machine's network, then run again."


def read_image(api: GceApi, source: GceSource) -> Image:
    _, project, _, _, *rest = image_path(source).split("/")
    method, key = ("get_from_family", "family") if len(rest) == 2 else ("get", "image")
    asked = {"project": project, key: rest[-1]}
    image: Image = api.call(
        "Images", lambda c: getattr(c, method)(asked, **CALL_OPTIONS), attempts=3
    )
    return image


class Checker:
    def __init__(self, api: GceApi, place: Place, find: Callable[[], Sequence[object]]) -> None:
        self._api = api
        self._project = place.name
        self._find = find
        self._checks: list[Check] = []

    def run(self, wanted: Mapping[GceSource, int]) -> list[Check]:
        try:
            self._find()
        except ProvisionerError as error:
            self._add("listing", CheckStatus.FAILED, *_cause_and_fix(error, "Check 'gcp-project'."))
            return self._checks
        self._add("listing", CheckStatus.OK, "stop and reap can find machines")
        for source, count in wanted.items():
            self._check_source(source, count)
        return list(dict.fromkeys(self._checks))

    def _add(self, name: str, status: CheckStatus, detail: str, fix: str = "") -> None:
        self._checks.append(Check(f"{self._project}: {name}", status, detail, fix))

    def _ask(self, name: str, question: Callable[[], Any], fix: str, lack: CheckStatus) -> Any:
        try:
            return question()
        except ProvisionerError as error:
            status = CheckStatus.NOT_CHECKED if isinstance(error, GceDenied) else lack
            self._add(name, status, *_cause_and_fix(error, fix))
            return None

    def _get(self, service: str, **asked: str) -> Any:
        request = {"project": self._project, **asked}
        return self._api.call(
            service, lambda client: client.get(request, **CALL_OPTIONS), attempts=3
        )

    def _check_source(self, source: GceSource, count: int) -> None:
        try:
            offers = offers_of(source, partial(self._add, "offers", CheckStatus.WARNING))
        except (NoOffers, InputError) as error:
            self._checks.append(Check.failed(f"{self._project}: offers", error))
            return
        fix = "Give 'gcp-image' an image that this project may use."
        if image := self._ask(
            "image", partial(read_image, self._api, source), fix, CheckStatus.FAILED
        ):
            built_for = "arm64" if image.architecture == "ARM64" else "x64"
            if any(offer.architecture == built_for for offer in offers):
                self._add("image", CheckStatus.OK, f"{image.name} is {built_for}")
            else:
                self._add(
                    "image", CheckStatus.FAILED, f"{image.name} is {built_for}", "Use another."
                )
        before = len(self._checks)
        wheres = {(o.machine_type, o.zone, o.subnet): o for o in offers}
        possible = [offer for offer in wheres.values() if self._is_possible(source, offer)]
        if not possible:
            self._checks[before:] = [_failed(check) for check in self._checks[before:]]
        self._check_quotas(source, offers, count)
        self._add("trial launch", CheckStatus.NOT_CHECKED, "Compute Engine has no dry run")

    def _is_possible(self, source: GceSource, offer: Offer[GceSource]) -> bool:
        zone, before = offer.zone or "", len(self._checks)
        questions = [partial(self._get, "MachineTypes", zone=zone, machine_type=offer.machine_type)]
        if added := machine_types.accelerator_of(source, offer.machine_type):
            questions.append(
                partial(self._get, "AcceleratorTypes", zone=zone, accelerator_type=added[0])
            )
        if offer.subnet:
            _, project, _, region, _, name = subnet_path(self._project, zone, offer.subnet).split(
                "/"
            )
            questions.append(
                partial(self._get, "Subnetworks", project=project, region=region, subnetwork=name)
            )
        fix = "Correct 'gcp-zone' or 'gcp-subnet'."
        if all(self._ask("types in zones", ask, fix, CheckStatus.WARNING) for ask in questions):
            self._add(
                "types in zones", CheckStatus.OK, f"{offer.machine_type} is offered in {zone}"
            )
        return all(check.status is not CheckStatus.WARNING for check in self._checks[before:])

    def _check_quotas(
        self, source: GceSource, offers: Sequence[Offer[GceSource]], count: int
    ) -> None:
        """A spot VM draws on the standard quota where the project has no preemptible one."""
        needs: dict[tuple[str, str, bool], int] = {}
        for offer in offers:
            if (kind := machine_types.describe_type(source, offer.machine_type)) and kind.gpus:
                gpu = Gpu.named(kind.model)
                model = gpu.model if gpu.words == ("a100",) else " ".join(gpu.words).upper()
                metric = f"NVIDIA_{re.sub(' ', '_', model)}_GPUS"
                key = (region_of(offer.zone or ""), metric, offer.market is Market.SPOT)
                needs[key] = min(count * kind.gpus, needs.get(key, count * kind.gpus))
        if not needs:
            return
        self._compare(
            "GPUS_ALL_REGIONS", self._limits("Projects"), min(needs.values()), CheckStatus.FAILED
        )
        before = len(self._checks)
        for (region, metric, spot), need in needs.items():
            limits = self._limits("Regions", region=region)
            own = (
                f"PREEMPTIBLE_{metric}" if spot and limits.get(f"PREEMPTIBLE_{metric}") else metric
            )
            self._compare(own, limits, need, CheckStatus.WARNING, f" in {region}")
        if all(check.status is CheckStatus.WARNING for check in self._checks[before:]):
            self._checks[before:] = map(_failed, self._checks[before:])

    def _limits(self, service: str, **asked: str) -> dict[str, float]:
        read = self._ask(
            "quotas", partial(self._get, service, **asked), "", CheckStatus.NOT_CHECKED
        )
        return {quota.metric: quota.limit for quota in read.quotas} if read else {}

    def _compare(
        self,
        metric: str,
        limits: Mapping[str, float],
        need: int,
        lack: CheckStatus,
        where: str = "",
    ) -> None:
        name, fix = f"quota {metric}{where}", "See IAM & Admin > Quotas."
        if metric not in limits:
            self._add(name, CheckStatus.NOT_CHECKED, "the API does not list it", fix)
        elif 0 <= limits[metric] < need:
            detail = f"{limits[metric]:g}, and {need} are needed"
            self._add(name, lack, detail, "Raise it under IAM & Admin > Quotas.")
        else:
            self._add(name, CheckStatus.OK, f"enough for {need}")


def _cause_and_fix(error: ProvisionerError, fix: str) -> tuple[str, str]:
    if isinstance(error, GceError):
        return error.cause, error.remedy or fix
    return str(error), _TRY_AGAIN


def _failed(check: Check) -> Check:
    """Returns the warning as a failure, for when no offer is left."""
    status = CheckStatus.FAILED if check.status is CheckStatus.WARNING else check.status
    return Check(check.name, status, check.detail, check.fix)
