"""A daemon for Docker's real client, which keeps containers' records and runs nothing.

It follows the Engine API's reference, version 1.44.
"""

import base64
import json
import re
import secrets
import threading

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox.service import Answer, Service


class Dockerd(Service):
    def __init__(self):
        super().__init__(SystemClock(), threading.RLock(), lambda: None)
        self.address = self.url.replace("http:", "tcp:")
        self.containers, self.created = {}, []
        self.pulls = []  # Each is an image, and the password that came with it.

    def identify(self, call):
        return f"{call.method} {re.sub('^/v[0-9.]+|[0-9a-f]{12,}', '', call.path)}"

    def serve(self, call):
        match call.operation:
            case "HEAD /_ping" | "GET /_ping":
                return Answer(200, headers={"API-Version": "1.44", "OSType": "linux"})
            case "GET /info" | "GET /volumes" | "POST /networks/prune":
                return Answer.json(200, {})
            case "POST /containers/create" | "POST /networks/create":
                self.created.append(made := json.loads(call.body))
                name = secrets.token_hex(6)
                if "containers" in call.path:
                    self.containers[name] = made
                return Answer.json(201, {"Id": name})
            case "POST /images/create":
                login = base64.urlsafe_b64decode(call.headers.get("x-registry-auth", "")) or "{}"
                self.pulls.append((call.parameters["fromImage"], json.loads(login).get("password")))
                return Answer.json(200, {"status": "Downloaded"})
            case "POST /auth":
                return Answer.json(200, {"Status": "Login Succeeded"})
            case "GET /containers/json":
                wanted = json.loads(call.parameters.get("filters", "{}")).get("label", {}).keys()
                found = [
                    {"Id": name}
                    for name, made in self.containers.items()
                    if wanted <= {f"{key}={value}" for key, value in made["Labels"].items()}
                ]
                return Answer.json(200, found)
            case "DELETE /containers/":
                self.containers.pop(call.path.rpartition("/")[2], None)
                return Answer(204)
        return Answer.json(404, {"message": "page not found"})
