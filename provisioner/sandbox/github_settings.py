"""The GitHub stand-in's settings of a repository: its OIDC subject, variables and secrets."""

import base64
import json
import secrets

from provisioner.sandbox import shapes
from provisioner.sandbox.github_runs import error
from provisioner.sandbox.service import Answer, Call
from provisioner.sandbox.shapes import Json

_ACTIONS = "/repos/[^/]+/[^/]+/actions"
ROUTES = {
    "subject": ("GET", f"{_ACTIONS}/oidc/customization/sub"),
    "owners_subject": ("GET", "/orgs/[^/]+/actions/oidc/customization/sub"),
    "get_variable": ("GET", rf"{_ACTIONS}/variables/(\w+)"),
    "create_variable": ("POST", f"{_ACTIONS}/variables"),
    "update_variable": ("PATCH", rf"{_ACTIONS}/variables/(\w+)"),
    "public_key": ("GET", f"{_ACTIONS}/secrets/public-key"),
    "get_secret": ("GET", rf"{_ACTIONS}/secrets/(\w+)"),
    "put_secret": ("PUT", rf"{_ACTIONS}/secrets/(\w+)"),
}
_TIMES = dict.fromkeys(("created_at", "updated_at"), shapes.EPOCH)


class RepositorySettings:
    def __init__(self) -> None:
        # A repository made since July 2026 has ids here.
        self.subject_prefix = "repo:acme@1/kernels@1"
        self.subject_form: Json = {"use_default": True}
        self.owners_claims = ["repo", "context"]
        self.job_context = "ref:refs/heads/main"
        self.variables: dict[str, str] = {}
        self.secrets: dict[str, bytes] = {}  # Each is sealed, as the client sent it.
        self._key = base64.b64encode(secrets.token_bytes(32)).decode()

    @property
    def job_subject(self) -> str:
        return f"{self.subject_prefix}:{self.job_context}"

    def _subject(self, call: Call) -> Answer:
        return Answer.json(200, self.subject_form | {"sub_claim_prefix": self.subject_prefix})

    def _owners_subject(self, call: Call) -> Answer:
        return Answer.json(200, {"include_claim_keys": self.owners_claims})

    def _get_variable(self, call: Call, name: str) -> Answer:
        if name not in self.variables:
            return error(404, "Not Found")
        return Answer.json(200, {"name": name, "value": self.variables[name], **_TIMES})

    def _create_variable(self, call: Call) -> Answer:
        asked = json.loads(call.body)
        if asked["name"] in self.variables:
            return error(409, "Already exists")
        self.variables[asked["name"]] = asked["value"]
        return Answer.json(201, {})

    def _update_variable(self, call: Call, name: str) -> Answer:
        if name not in self.variables:
            return error(404, "Not Found")
        self.variables[name] = json.loads(call.body)["value"]
        return Answer(204)

    def _public_key(self, call: Call) -> Answer:
        return Answer.json(200, {"key_id": "1", "key": self._key})

    def _get_secret(self, call: Call, name: str) -> Answer:
        if name not in self.secrets:
            return error(404, "Not Found")
        return Answer.json(200, {"name": name, **_TIMES})

    def _put_secret(self, call: Call, name: str) -> Answer:
        is_new = name not in self.secrets
        self.secrets[name] = base64.b64decode(json.loads(call.body)["encrypted_value"])
        return Answer.json(201, {}) if is_new else Answer(204)
