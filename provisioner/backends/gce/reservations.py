"""Turns a source's reservations into offers, which come before its others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import GceApi
from provisioner.backends.gce.instances import last_part
from provisioner.backends.gce.offers import offer_for, offers_of, subnets_in
from provisioner.backends.gce.source import GceSource, Reserved
from provisioner.errors import NoOffers, ProvisionerError, Transient
from provisioner.model import Market, Offer
from provisioner.model.choosing import check_fit

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Reservation


def all_offers(
    api: GceApi, source: GceSource, warn: Callable[[str], None]
) -> list[Offer[GceSource]]:
    offers: list[Offer[GceSource]] = []
    lacks: list[NoOffers] = []
    for path in (*source.reservations, None):
        try:
            offers += _in_reservation(api, source, path) if path else offers_of(source, warn)
        except NoOffers as lack:
            # It is no surprise that a type which was reserved is sold in no other way.
            if path or not offers:
                lacks.append(lack)
    if not offers:
        raise lacks[0]
    for problem in lacks:
        warn(str(problem))
    return offers


def _in_reservation(api: GceApi, source: GceSource, path: str) -> list[Offer[GceSource]]:
    parts = path.split("/")
    named = dict(zip(parts[-2::-2], parts[::-2], strict=False))
    owner, name = named.get("projects", source.place.name), parts[-1]
    unusable = f"The reservation {path} cannot be used."
    try:
        found = [
            reservation
            for page in api.pages(
                "Reservations", {"project": owner, "filter": f"name={name}"}, attempts=3
            )
            for scoped in page.items.values()
            for reservation in scoped.reservations
            if named.get("zones") in (None, last_part(reservation.zone))
        ]
    except ProvisionerError as error:
        remedy = f"Allow compute.reservations.list in {owner}, and check 'gcp-reservation'."
        permanent = not isinstance(error, Transient)
        raise NoOffers(f"{unusable} {error.cause}", remedy, permanent=permanent) from None
    if not found:
        raise NoOffers(f"{unusable} It is not in {owner}.", "Correct 'gcp-reservation'.")
    # An insert names a shared reservation with its project, and the project's own without.
    target = name if owner == source.place.name else f"projects/{owner}/reservations/{name}"
    offers = [offer for each in found for offer in _offers_in(source, each, target)]
    if not offers:
        zone = last_part(found[0].zone)
        raise NoOffers(
            f"The reservation {path} is in {zone}.", "Add a subnet there to 'gcp-subnet'."
        )
    return offers


def _offers_in(source: GceSource, reservation: Reservation, target: str) -> list[Offer[GceSource]]:
    reserved, zone = (
        reservation.specific_reservation.instance_properties,
        last_part(reservation.zone),
    )
    added = [
        (last_part(a.accelerator_type), a.accelerator_count) for a in reserved.guest_accelerators
    ]
    kind = machine_types.describe(reserved.machine_type, next(iter(added), None))
    check_fit(source.gpu, [kind] if kind else [], "gcp-reservation", source.size)
    own = replace(
        source,
        accelerator=None,
        reserved_as=Reserved(
            is_targeted=reservation.specific_reservation_required,
            is_bound=reservation.deployment_type == "DENSE",
            local_ssds=0
            if kind and machine_types.bundled_ssd_gib(kind)
            else len(reserved.local_ssds),
        ),
    )
    return [
        replace(
            offer_for(own, reserved.machine_type, kind, Market.ON_DEMAND, zone, subnet),
            reservation=target,
        )
        for subnet in subnets_in(source, zone)
    ]
