"""The EC2 back end."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from provisioner.backends.ec2 import images, lookups, parameters, refusals, tags
from provisioner.backends.ec2.api import CREDENTIALS_REMEDY, Ec2Api, Ec2Error
from provisioner.backends.ec2.instances import read_machine
from provisioner.backends.ec2.login import AwsSettings
from provisioner.backends.ec2.offers import OfferBuilder
from provisioner.backends.ec2.prices import Prices
from provisioner.backends.ec2.quotas import KnownQuotas
from provisioner.backends.ec2.replies import unusable
from provisioner.backends.ec2.source import EC2, Ec2Source
from provisioner.backends.ec2.termination import Termination, batches
from provisioner.backends.interface import Cloud
from provisioner.errors import Denied
from provisioner.model import (
    Check,
    Machine,
    Market,
    Offer,
    Payload,
    Place,
    QuotaLimit,
    Rate,
    Refusal,
    TerminationFailure,
)
from provisioner.model.gpu import MachineType
from provisioner.model.lease import FIELDS, MANUAL, Run
from provisioner.runtime.clock import Clock
from provisioner.runtime.lines import from_a_whole_line
from provisioner.runtime.log import Log

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import (
        FilterTypeDef,
        ImageTypeDef,
        ReservationResponseTypeDef,
        RunInstancesRequestTypeDef,
    )

# EC2 keeps the last 64 KB, so a console of this size has lost its beginning.
_FULL_CONSOLE_BYTES = 64_000


class Ec2Backend(Cloud[Ec2Source]):
    takes_token = True
    launch_rate: Rate | None = Rate(5, 2)

    def __init__(self, settings: AwsSettings, clock: Clock, log: Log) -> None:
        self._api = Ec2Api(settings, clock, log)
        self._profile = settings.profile
        self._clock = clock
        self._log = log
        self._quotas = KnownQuotas(self._api)
        self._prices = Prices(self._api, clock)
        self._images: dict[Ec2Source, Mapping[str, ImageTypeDef]] = {}

    def validate(self, source: Ec2Source, script: str) -> None:
        tags.validate_tags(source)
        if source.limits.hold_s and not source.instance_profile:
            self._log.warn(
                source.in_users_words(
                    "A held machine needs 'aws-instance-profile' for a shell. "
                    "'provisioner init --shell' makes one."
                )
            )
        parameters.user_data(script)

    def offers(self, source: Ec2Source) -> Sequence[Offer[Ec2Source]]:
        menu = OfferBuilder(self._api, source, self._clock.now(), self._log.warn).menu()
        is_news = self._images.get(source) != menu.images
        self._images[source] = menu.images
        if is_news and (not source.image or images.is_pattern(source.image)):
            for image in filter(None, menu.images.values()):
                self._log.info(
                    f"Image in {source.place}: {image['ImageId']} ({image.get('Name')})."
                )
        return menu.offers

    def price(self, item: Offer[Ec2Source] | Machine) -> float:
        return self._prices.of(item)

    def highest_price(self, offer: Offer[Ec2Source]) -> float:
        return max(self._prices.in_each_zone(offer))

    def price_ceiling(self, offer: Offer[Ec2Source]) -> float:
        # EC2 ends a spot machine whose price passes the maximum of its launch.
        most = offer.highest_hourly_price if offer.market is Market.SPOT else None
        return min(super().price_ceiling(offer), most or math.inf)

    def highest_price_since(self, machine: Machine, since: float) -> float:
        if machine.market is Market.SPOT:
            return self._prices.highest_spot_since(machine, since)
        return self.price(machine)

    def prepare_prices(self, offers: Sequence[Offer[Ec2Source]]) -> None:
        self._prices.read_ahead(offers)

    def hardware(self, offers: Sequence[Offer[Ec2Source]]) -> list[MachineType | None]:
        unknown = sorted({offer.machine_type for offer in offers if not offer.hardware})
        found = lookups.describe_types(self._api, offers[0].place.name, unknown) if unknown else {}
        kinds = {name: lookups.read_machine_type(info) for name, info in found.items()}
        return [offer.hardware or kinds.get(offer.machine_type) for offer in offers]

    def quota_limit(self, offer: Offer[Ec2Source], count: int) -> QuotaLimit | None:
        limit = self._quotas.of(offer.place.name, offer.machine_type, offer.market).limit
        if limit is None or offer.hardware is None:
            return None
        return QuotaLimit("vCPUs", limit, count * offer.hardware.vcpus)

    def launch(self, offer: Offer[Ec2Source], payload: Callable[[], Payload]) -> Machine | Refusal:
        sent = payload()
        image = self._images[offer.source][offer.architecture]

        def send(request: RunInstancesRequestTypeDef) -> ReservationResponseTypeDef:
            region = offer.place.name
            return self._api.call(region, lambda ec2: ec2.run_instances(**request), attempts=1)

        try:
            reply = parameters.send_launch(send, offer, image, sent, self._log.warn)
        except Ec2Error as error:
            refusal = refusals.refusal_for(offer, error.code, error.detail, self._quotas.of)
            refusal = replace(
                refusal, of_credentials=isinstance(error, Denied) and error.code != "OptInRequired"
            )
            # Only the error knows which kind of credentials was refused.
            is_own = refusal.remedy == CREDENTIALS_REMEDY and error.remedy
            return replace(refusal, remedy=error.remedy) if is_own else refusal
        if not reply["Instances"]:
            raise unusable(offer.place.name)
        machine = read_machine(reply["Instances"][0], offer.place)
        return replace(
            machine, lease=sent.lease, market=offer.market, launched_at=self._clock.now()
        )

    def refusal_behind(self, machine: Machine, offer: Offer[Ec2Source]) -> Refusal | None:
        return refusals.late_refusal_for(offer, machine.state_reason)

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        # Filters are case-sensitive and have wildcards, so no text of the user's goes into one.
        if run is None:
            keys = [tags.PREFIX + name for name in FIELDS]
            return self._describe(place, {"Name": "tag-key", "Values": keys})
        pattern = MANUAL if run.id == MANUAL else f"{run.id}/*"
        return self._describe(place, {"Name": f"tag:{tags.PREFIX}run", "Values": [pattern]})

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        # The ids go in a filter, so that an unknown one does not fail the call.
        return [
            machine
            for batch in batches(sorted(name for name in ids if name.startswith("i-")))
            for machine in self._describe(place, {"Name": "instance-id", "Values": batch})
        ]

    def terminate(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        return Termination(self._api, self._clock, self.find_ids).run(machines)

    def diagnostics(self, machine: Machine) -> str:
        def read(latest: bool) -> str:
            reply = self._api.call(
                machine.place.name,
                lambda ec2: ec2.get_console_output(InstanceId=machine.id, Latest=latest),
                attempts=2,
            )
            return from_a_whole_line(reply.get("Output", ""), _FULL_CONSOLE_BYTES)

        try:
            return read(latest=True)
        except Ec2Error as error:
            if error.code != "UnsupportedOperation":  # Only Nitro types offer the latest output.
                raise
        return read(latest=False)

    def check(
        self, place: Place, wanted: Mapping[Ec2Source, int] | None, sample: Payload
    ) -> list[Check]:
        # This is loaded late, so that start does not pay for it.
        from provisioner.backends.ec2.checks import Checker

        return Checker(self._api, self._clock, place, lambda: self.find(place)).run(wanted, sample)

    def open_shell(self, machine: Machine, command: Sequence[str], *, has_terminal: bool) -> int:
        from provisioner.backends.ec2 import shell

        return shell.open_shell(self._api, self._profile, machine, command)

    def check_shell(self, source: Ec2Source, *, from_here: bool) -> list[Check]:
        from provisioner.backends.ec2 import shell

        return shell.check_shell(self._api, source, from_here=from_here)

    def all_places(self, near: Place) -> list[Place]:
        reply = self._api.call(near.name, lambda ec2: ec2.describe_regions())
        return sorted(Place(EC2, region["RegionName"]) for region in reply["Regions"])

    def removal_command(self, machine: Machine) -> str:
        return f"aws ec2 terminate-instances --region {machine.place} --instance-ids {machine.id}"

    def _describe(self, place: Place, only: FilterTypeDef) -> list[Machine]:
        def read(ec2: EC2Client) -> list[Machine]:
            pages = ec2.get_paginator("describe_instances").paginate(
                Filters=[only], PaginationConfig={"PageSize": 1000}
            )
            return [
                read_machine(instance, place)
                for page in pages
                for reservation in page["Reservations"]
                for instance in reservation["Instances"]
            ]

        return self._api.call(place.name, read)
