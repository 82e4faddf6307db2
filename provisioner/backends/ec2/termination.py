"""Terminating instances, and telling an id that EC2 does not know from a real refusal.

Under a policy with a tag condition, such as ours, an unknown id is "unauthorized" rather than "not
found". The id may be too new to have spread through EC2, or its instance may be long gone.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from provisioner.backends.ec2.api import Ec2Api, Ec2Error, NotPermitted
from provisioner.backends.ec2.replies import unusable
from provisioner.errors import ProvisionerError, Transient
from provisioner.model import Machine, Place, State, TerminationFailure
from provisioner.runtime.clock import Clock
from provisioner.runtime.retry import patiently, retrying

T = TypeVar("T")
_Errors = dict[Machine, ProvisionerError]

_NOT_FOUND = "InvalidInstanceID.NotFound"
# For this long after a launch, an unknown id can be one that has not spread yet.
_LAG_S = 300
# A filter takes at most this many values, and EC2 advises against larger terminations.
_BATCH = 200


class _NotYetKnown(Exception):
    pass


class Termination:
    def __init__(
        self, api: Ec2Api, clock: Clock, find_ids: Callable[[Place, Collection[str]], list[Machine]]
    ) -> None:
        self._api = api
        self._clock = clock
        self._find_ids = find_ids

    def run(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        """Ends machines of one region, and returns those that may still be running."""
        errors: _Errors = {}
        to_try = list(machines)

        def one_round() -> None:
            for machine in to_try:
                errors.pop(machine, None)
            for batch in batches(to_try):
                errors.update(self._send(batch))
            to_try[:] = [m for m in errors if _may_be_unknown(errors[m]) and self._is_new(m)]
            if to_try:
                raise _NotYetKnown

        with suppress(_NotYetKnown):
            retrying(self._clock, attempts=7, on=_NotYetKnown)(one_round)
        gone = self._already_gone(errors)
        return [TerminationFailure(m, str(error)) for m, error in errors.items() if m not in gone]

    def _send(self, machines: Sequence[Machine]) -> _Errors:
        region, ids = machines[0].place.name, [machine.id for machine in machines]

        def send() -> None:
            reply = self._api.call(
                region, lambda ec2: ec2.terminate_instances(InstanceIds=ids), attempts=1
            )
            if not {item["InstanceId"] for item in reply["TerminatingInstances"]} >= set(ids):
                raise unusable(region)

        try:
            patiently(self._clock, send)
        except Transient as error:
            return dict.fromkeys(machines, error)
        except Ec2Error as error:
            if len(machines) == 1:
                return {machines[0]: error}
            # One bad id fails the whole call, so the batch is halved until that id is alone.
            middle = len(machines) // 2
            return self._send(machines[:middle]) | self._send(machines[middle:])
        return {}

    def _already_gone(self, errors: _Errors) -> set[Machine]:
        """Returns the machines whose termination failed only because they had ended before."""
        unknown = [machine for machine, error in errors.items() if _may_be_unknown(error)]
        denied = [machine for machine in unknown if isinstance(errors[machine], NotPermitted)]
        gone = {m for m in set(unknown).difference(denied) if not self._is_new(m)}
        if not denied:
            return gone
        try:
            listed = self._find_ids(denied[0].place, [machine.id for machine in denied])
        except ProvisionerError:
            return gone  # Without a listing, nothing shows that the denial was harmless.
        states = {machine.id: machine.state for machine in listed}
        for machine in denied:
            state = states.get(machine.id)
            if state is State.ENDED or (state is None and not self._is_new(machine)):
                gone.add(machine)
        return gone

    def _is_new(self, machine: Machine) -> bool:
        return self._clock.now() - machine.launched_at < _LAG_S


def _may_be_unknown(error: ProvisionerError) -> bool:
    not_found = isinstance(error, Ec2Error) and error.code == _NOT_FOUND
    return not_found or isinstance(error, NotPermitted)


def batches(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + _BATCH] for start in range(0, len(items), _BATCH)]
