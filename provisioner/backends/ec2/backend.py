"""The Backend protocol, on EC2."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from provisioner.backends.ec2 import instance_types, parameters, refusals, tags
from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.clock import Clock
from provisioner.errors import ProvisionerError, Transient
from provisioner.lease import MANUAL, Run
from provisioner.log import Log
from provisioner.model import (
    EC2,
    Ec2Source,
    Failure,
    Machine,
    Market,
    Offer,
    Payload,
    Place,
    Refusal,
    Source,
    State,
)
from provisioner.retry import retrying
from provisioner.settings import AwsSettings

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import (
        BlockDeviceMappingTypeDef,
        FilterTypeDef,
        ImageTypeDef,
        InstanceTypeDef,
    )

_STATES = {
    "pending": State.PENDING,
    "running": State.RUNNING,
    "stopping": State.STOPPED,
    "stopped": State.STOPPED,
    "shutting-down": State.ENDED,
    "terminated": State.ENDED,
}
_ARCHITECTURES = {"x86_64": "x64", "arm64": "arm64"}
_NOT_FOUND = "InvalidInstanceID.NotFound"
# For this long after a launch, "not found" can mean that the id has not spread yet.
_LAG_S = 300
_MOST_FILTER_VALUES = 200


class _NotYetKnown(Ec2Error):
    pass


class Ec2Backend:
    def __init__(self, settings: AwsSettings, clock: Clock, log: Log) -> None:
        self._api = Ec2Api(settings, clock)
        self._clock = clock
        self._log = log
        self._disks: dict[Source, list[BlockDeviceMappingTypeDef]] = {}

    def validate(self, source: Source, script: str) -> None:
        tags.validate_tags(source)
        parameters.user_data(script)

    def offers(self, source: Source) -> Sequence[Offer]:
        assert isinstance(source, Ec2Source)
        image, zones = self._image(source), self._zones(source)
        self._disks[source] = parameters.disk_mappings(source, image, self._log.warn)
        architecture = _ARCHITECTURES.get(image.get("Architecture", ""))
        return [
            Offer(
                source=source,
                machine_type=machine_type,
                market=market,
                architecture=architecture or instance_types.architecture(machine_type),
                zone=zones.get(subnet or ""),
                subnet=subnet,
            )
            for market in source.markets
            for machine_type in source.types
            for subnet in source.subnets or (None,)
        ]

    def launch(self, offer: Offer, payload: Callable[[], Payload]) -> Machine | Refusal:
        source = offer.source
        assert isinstance(source, Ec2Source)
        sent = payload()
        request = parameters.launch_parameters(offer, source, self._disks[source], sent)
        try:
            reply = self._api.call(
                offer.place.name, lambda ec2: ec2.run_instances(**request), attempts=1
            )
        except Ec2Error as error:
            return refusals.refusal_for(offer, error.code, error.detail)
        machine = _machine(reply["Instances"][0], offer.place)
        return replace(
            machine, lease=sent.lease, market=offer.market, launched_at=self._clock.now()
        )

    def refusal_behind(self, machine: Machine, offer: Offer) -> Refusal | None:
        return refusals.late_refusal_for(offer, machine.state_reason)

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        # Filters are case-sensitive and have wildcards, so no text of the user's goes into one.
        key = f"{tags.PREFIX}run"
        if run is None:
            return self._describe(place, {"Name": "tag-key", "Values": [key]})
        pattern = MANUAL if run.id == MANUAL else f"{run.id}/*"
        return self._describe(place, {"Name": f"tag:{key}", "Values": [pattern]})

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        # As a filter, an unknown id does not fail the call.
        wanted = sorted(ids)
        return [
            machine
            for start in range(0, len(wanted), _MOST_FILTER_VALUES)
            for machine in self._describe(
                place,
                {"Name": "instance-id", "Values": wanted[start : start + _MOST_FILTER_VALUES]},
            )
        ]

    def terminate(self, machines: Sequence[Machine]) -> list[Failure]:
        left = list(machines)
        failures: list[Failure] = []

        def one_round() -> None:
            outcomes = self._terminate(left)
            left[:] = [machine for machine, error in outcomes if isinstance(error, _NotYetKnown)]
            failures.extend(Failure(m, str(error)) for m, error in outcomes if m not in left)
            if left:
                raise _NotYetKnown(_NOT_FOUND, "EC2 does not know this new instance yet.")

        try:
            retrying(self._clock, attempts=7, on=_NotYetKnown)(one_round)
        except _NotYetKnown as error:
            failures.extend(Failure(machine, str(error)) for machine in left)
        return failures

    def diagnostics(self, machine: Machine) -> str:
        def read(latest: bool) -> str:
            return self._api.call(
                machine.place.name,
                lambda ec2: ec2.get_console_output(InstanceId=machine.id, Latest=latest),
                attempts=2,
            ).get("Output", "")

        try:
            return read(latest=True)
        except Ec2Error as error:
            if error.code != "UnsupportedOperation":  # only Nitro types have the latest output
                raise
        return read(latest=False)

    def all_places(self, near: Place) -> list[Place]:
        reply = self._api.call(near.name, lambda ec2: ec2.describe_regions())
        return sorted(Place(EC2, region["RegionName"]) for region in reply["Regions"])

    def removal_command(self, machine: Machine) -> str:
        return f"aws ec2 terminate-instances --region {machine.place} --instance-ids {machine.id}"

    def _terminate(self, machines: Sequence[Machine]) -> list[tuple[Machine, ProvisionerError]]:
        if not machines:
            return []
        ids = [machine.id for machine in machines]
        try:
            self._api.call(
                machines[0].place.name, lambda ec2: ec2.terminate_instances(InstanceIds=ids)
            )
        except Transient as error:
            return [(machine, error) for machine in machines]
        except Ec2Error as error:
            if len(machines) > 1:  # one bad id fails the whole batch
                middle = len(machines) // 2
                return self._terminate(machines[:middle]) + self._terminate(machines[middle:])
            if error.code != _NOT_FOUND:
                return [(machines[0], error)]
            if self._clock.now() - machines[0].launched_at < _LAG_S:
                return [(machines[0], _NotYetKnown(error.code, error.detail))]
        return []

    def _describe(self, place: Place, only: FilterTypeDef) -> list[Machine]:
        def read(ec2: EC2Client) -> list[Machine]:
            pages = ec2.get_paginator("describe_instances").paginate(
                Filters=[only], PaginationConfig={"PageSize": 1000}
            )
            return [
                _machine(instance, place)
                for page in pages
                for reservation in page["Reservations"]
                for instance in reservation["Instances"]
            ]

        return self._api.call(place.name, read)

    # The image and the subnets only refine a launch. Their look-ups may be denied or fail, and
    # if one is really missing, the launch says so.

    def _image(self, source: Ec2Source) -> ImageTypeDef:
        try:
            images = self._api.call(
                source.place.name,
                lambda ec2: ec2.describe_images(ImageIds=[source.image]),
                attempts=3,
            )["Images"]
        except ProvisionerError:
            return {}
        return images[0] if images else {}

    def _zones(self, source: Ec2Source) -> dict[str, str]:
        if not source.subnets:
            return {}
        only: FilterTypeDef = {"Name": "subnet-id", "Values": source.subnets}
        try:
            reply = self._api.call(
                source.place.name, lambda ec2: ec2.describe_subnets(Filters=[only]), attempts=3
            )
        except ProvisionerError:
            return {}
        return {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in reply["Subnets"]}


def _machine(instance: InstanceTypeDef, place: Place) -> Machine:
    reason = instance.get("StateReason", {})
    code, message = reason.get("Code", ""), reason.get("Message", "")
    return Machine(
        id=instance["InstanceId"],
        place=place,
        state=_STATES.get(instance["State"]["Name"], State.RUNNING),
        lease=tags.lease_in({tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}),
        machine_type=instance["InstanceType"],
        market=Market.SPOT if instance.get("InstanceLifecycle") == "spot" else Market.ON_DEMAND,
        zone=instance.get("Placement", {}).get("AvailabilityZone") or place.name,
        launched_at=instance["LaunchTime"].timestamp(),
        state_reason=message if message.startswith(code) else f"{code}: {message}".strip(": "),
    )
