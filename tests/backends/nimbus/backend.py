"""Nimbus's client, which is about the least that a cloud must provide."""

import urllib3

from provisioner.backends.interface import Cloud
from provisioner.errors import Denied, NoAnswer, NoLogin, ProvisionerError
from provisioner.model import (
    Check,
    CheckStatus,
    Machine,
    Market,
    Offer,
    Place,
    State,
    TerminationFailure,
)
from provisioner.model.lease import read_lease


class NimbusBackend(Cloud):
    def __init__(self, url, token):
        self._url, self._token = url, token

    def offers(self, source):
        return [
            Offer(source=source, machine_type=name, market=Market.ON_DEMAND, architecture="x64")
            for name in source.types
        ]

    def launch(self, offer, payload):
        sent = payload()
        asked = {"type": offer.machine_type, "notes": sent.lease.fields(), "script": sent.script}
        return _machine(self._call("create", offer.place, **asked), offer.place)

    def find(self, place, run=None):
        machines = [_machine(server, place) for server in self._call("list", place)]
        return [m for m in machines if run is None or m.lease.run.id == run.id]

    def find_ids(self, place, ids):
        return [machine for machine in self.find(place) if machine.id in ids]

    def terminate(self, machines):
        try:
            self._call("delete", machines[0].place, ids=[int(machine.id) for machine in machines])
        except ProvisionerError as error:
            return [TerminationFailure(machine, str(error)) for machine in machines]
        return []

    def diagnostics(self, machine):
        return ""

    def check(self, place, wanted, sample):
        self.find(place)
        return [Check(f"{place}: access", CheckStatus.OK, "its servers can be listed")]

    def removal_command(self, machine):
        return f"nimbus delete {machine.id}"

    def all_places(self, near):
        return [Place(near.backend, name) for name in self._call("regions", near)]

    def _call(self, operation, place, **body):
        if not self._token:
            raise NoLogin("There is no token for Nimbus.", "Set 'nimbus-token'.")
        url, headers = f"{self._url}/{place}/{operation}", {"Authorization": self._token}
        try:
            reply = urllib3.request("POST", url, json=body, headers=headers, retries=False)
        except urllib3.exceptions.HTTPError:
            raise NoAnswer("Nimbus gave no answer.") from None
        if reply.status != 200:
            raise Denied(f"Nimbus refused: {reply.json()}.")
        return reply.json()


def _machine(server, place):
    return Machine(
        id=str(server["id"]),
        place=place,
        state=State.RUNNING,
        lease=read_lease(server["notes"]),
        machine_type=server["type"],
        market=Market.ON_DEMAND,
        zone=place.name,
        launched_at=server["created"],
    )
