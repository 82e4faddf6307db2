"""Nimbus itself. Every create call makes a new server, and a deleted one is not listed."""

import json
from dataclasses import dataclass

from provisioner.sandbox.service import Answer, Service

TOKEN = "nimbus-1f6c0de2"
REGIONS = ["no-oslo1", "fi-espoo1"]


@dataclass
class Server:
    region: str
    shown: dict
    script: str
    launched_at: float
    running: bool = True
    listed_from: float = 0

    def end(self, reason):
        self.running = False


class Nimbus(Service):
    def __init__(self, sandbox):
        super().__init__(sandbox.clock, sandbox.github.lock, sandbox.tick)
        self.servers, self._on_launch = [], sandbox.machines.launched

    @property
    def running(self):
        return [server for server in self.servers if server.running]

    def identify(self, call):
        return call.path.split("/")[2]

    def serve(self, call):
        region, asked, token = (
            call.path.split("/")[1],
            json.loads(call.body),
            call.headers["authorization"],
        )
        if token != TOKEN or region not in REGIONS:
            return Answer.json(403, f"the token {token} is not valid in {region}")
        if call.operation == "create":
            shown = asked | {"id": 1001 + len(self.servers), "created": call.at}
            self.servers.append(server := Server(region, shown, shown.pop("script"), call.at))
            self._on_launch(server)
            return Answer.json(200, shown)
        here = [s for s in self.running if s.region == region and s.listed_from <= call.at]
        for server in (server for server in here if server.shown["id"] in asked.get("ids", ())):
            server.end("deleted")
        return Answer.json(200, REGIONS if call.operation == "regions" else [s.shown for s in here])
