"""The doctor's questions to Compute Engine. None of them makes anything."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import CALL_OPTIONS, GceApi, GceDenied, GceError
from provisioner.backends.gce.parameters import image_path, region_of, subnet_path
from provisioner.backends.gce.quotas import ALL_REGIONS, read_limits, regional_needs
from provisioner.backends.gce.reservations import all_offers
from provisioner.backends.gce.source import GceSource
from provisioner.errors import InputError, NoOffers, ProvisionerError
from provisioner.model import Check, CheckStatus, Offer, Place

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
            offers = all_offers(
                self._api, source, partial(self._add, "offers", CheckStatus.WARNING)
            )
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
        wheres = {(o.machine_type, o.source.accelerator, o.zone, o.subnet): o for o in offers}
        possible = [offer for offer in wheres.values() if self._is_possible(offer.source, offer)]
        if not possible:
            self._checks[before:] = [_failed(check) for check in self._checks[before:]]
        self._check_quotas(
            offers, count, max(source.disk_gb or 0, image.disk_size_gb if image else 0)
        )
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

    def _check_quotas(self, offers: Sequence[Offer[GceSource]], count: int, disk_gb: int) -> None:
        """A quota that is too small is a warning while it leaves another offer."""
        limits = cache(self._limits)
        least: dict[tuple[str, str], int] = {}
        has_room = False
        for offer in offers:
            region = region_of(offer.zone or "")
            needs = {
                (name, region): count * need
                for name, need in regional_needs(offer, limits(region), disk_gb).items()
            }
            if offer.hardware and offer.hardware.gpus:
                needs[ALL_REGIONS, ""] = count * offer.hardware.gpus
            if offer.reservation:
                needs = {}  # The reservation took its quota when it was made.
            least |= {key: min(need, least.get(key, need)) for key, need in needs.items()}
            has_room |= not any(0 <= limits(r).get(n, -1) < need for (n, r), need in needs.items())
        lack = CheckStatus.WARNING if has_room else CheckStatus.FAILED
        for (name, region), need in least.items():
            self._compare(name, limits(region), need, lack, region and f" in {region}")

    def _limits(self, region: str) -> dict[str, float]:
        read = partial(read_limits, self._api, self._project, region or None)
        return self._ask("quotas", read, "", CheckStatus.NOT_CHECKED) or {}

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
