"""The GitHub stand-in's settings of a repository: its subject, environments and secrets."""

import base64
import json
import secrets
from dataclasses import dataclass, field

from provisioner.sandbox import shapes
from provisioner.sandbox.github_runs import error
from provisioner.sandbox.service import Answer, Call
from provisioner.sandbox.shapes import Json

_ACTIONS = "/repos/[^/]+/[^/]+/actions"
_ENVIRONMENT = "/repos/[^/]+/[^/]+/environments/([^/]+)"
_HOOKS = "/(?:repos/[^/]+/[^/]+|orgs/[^/]+)/hooks"
ROUTES = {
    "subject": ("GET", f"{_ACTIONS}/oidc/customization/sub"),
    "owners_subject": ("GET", "/orgs/[^/]+/actions/oidc/customization/sub"),
    "get_variable": ("GET", rf"{_ACTIONS}/variables/(\w+)"),
    "create_variable": ("POST", f"{_ACTIONS}/variables"),
    "update_variable": ("PATCH", rf"{_ACTIONS}/variables/(\w+)"),
    "public_key": ("GET", f"{_ACTIONS}/secrets/public-key"),
    "get_secret": ("GET", rf"{_ACTIONS}/secrets/(\w+)"),
    "put_secret": ("PUT", rf"{_ACTIONS}/secrets/(\w+)"),
    "hooks": ("GET", _HOOKS),
    "add_hook": ("POST", _HOOKS),
    "delete_hook": ("DELETE", rf"{_HOOKS}/(\d+)"),
    "deliveries": ("GET", rf"{_HOOKS}/(\d+)/deliveries"),
    "rulesets": ("GET", "/repos/[^/]+/[^/]+/rulesets"),
    "get_environment": ("GET", _ENVIRONMENT),
    "put_environment": ("PUT", _ENVIRONMENT),
    "branch_rules": ("GET", f"{_ENVIRONMENT}/deployment-branch-policies"),
    "add_branch_rule": ("POST", f"{_ENVIRONMENT}/deployment-branch-policies"),
    "environments_key": ("GET", f"{_ENVIRONMENT}/secrets/public-key"),
    "get_environments_secret": ("GET", rf"{_ENVIRONMENT}/secrets/(\w+)"),
    "put_environments_secret": ("PUT", rf"{_ENVIRONMENT}/secrets/(\w+)"),
}
_TIMES = dict.fromkeys(("created_at", "updated_at"), shapes.EPOCH)


@dataclass
class Environment:
    settings: Json = field(default_factory=dict)  # An update replaces all of these.
    rules: list[Json] = field(default_factory=list)
    secrets: dict[str, bytes] = field(default_factory=dict)

    def json(self, name: str) -> Json:
        timer = [
            {"id": 1, "node_id": "1", "type": "wait_timer", "wait_timer": minutes}
            for minutes in filter(None, [self.settings.get("wait_timer")])
        ]
        return {
            **shapes.resource("https://github.test/environment", "html"),
            **_TIMES,
            "name": name,
            "protection_rules": timer,
            "deployment_branch_policy": self.settings.get("deployment_branch_policy"),
        }


class RepositorySettings:
    def __init__(self) -> None:
        # A repository made since July 2026 has ids here.
        self.subject_prefix = "repo:acme@1/kernels@1"
        self.subject_form: Json = {"use_default": True}
        self.owners_claims = ["repo", "context"]
        self.job_context = "ref:refs/heads/main"
        self.variables: dict[str, str] = {}
        self.secrets: dict[str, bytes] = {}  # Each is sealed, as the client sent it.
        self.environments: dict[str, Environment] = {}
        self.hooks: dict[int, Json] = {}  # Each is as it was asked for.
        self.organizations_hooks: dict[int, Json] = {}
        self.deliveries: list[int] = []  # These are the statuses of the answers, the newest first.
        self.is_private_and_free = False  # Such a repository has no rulesets or environments.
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
        return _secret_among(self.secrets, name)

    def _put_secret(self, call: Call, name: str) -> Answer:
        return _store_among(self.secrets, name, call)

    def _hooks_of(self, call: Call) -> dict[int, Json]:
        return self.organizations_hooks if "/orgs/" in call.path else self.hooks

    def _hooks(self, call: Call) -> Answer:
        return Answer.json(200, [_hook_json(*each) for each in self._hooks_of(call).items()])

    def _add_hook(self, call: Call) -> Answer:
        hooks = self._hooks_of(call)
        hooks[number := max(hooks, default=0) + 1] = json.loads(call.body)
        return Answer.json(201, _hook_json(number, hooks[number]))

    def _delete_hook(self, call: Call, number: str) -> Answer:
        found = self._hooks_of(call).pop(int(number), None)
        return Answer(204) if found else error(404, "Not Found")

    def _deliveries(self, call: Call, number: str) -> Answer:
        usual: Json = {
            "guid": "0",
            "delivered_at": shapes.EPOCH,
            "redelivery": False,
            "duration": 0.1,
        }
        usual |= {"status": "", "event": "workflow_job", "action": "queued"}
        usual |= {"installation_id": None, "repository_id": 1}
        found = [usual | {"id": n, "status_code": s} for n, s in enumerate(self.deliveries)]
        return Answer.json(200, found)

    def _rulesets(self, call: Call) -> Answer:
        if self.is_private_and_free:
            return error(
                403, "Upgrade to GitHub Pro or make this repository public to enable this feature."
            )
        return Answer.json(200, [])

    def _get_environment(self, call: Call, name: str) -> Answer:
        found = self.environments.get(name)
        return Answer.json(200, found.json(name)) if found else error(404, "Not Found")

    def _put_environment(self, call: Call, name: str) -> Answer:
        self.environments.setdefault(name, Environment()).settings = json.loads(call.body)
        return self._get_environment(call, name)

    def _branch_rules(self, call: Call, name: str) -> Answer:
        rules = self.environments[name].rules
        return Answer.json(200, {"total_count": len(rules), "branch_policies": rules})

    def _add_branch_rule(self, call: Call, name: str) -> Answer:
        found = self.environments.get(name, Environment())
        policy = found.settings.get("deployment_branch_policy")
        if not (isinstance(policy, dict) and policy["custom_branch_policies"]):
            return error(404, "Not Found")
        found.rules.append(json.loads(call.body))
        return Answer.json(200, found.rules[-1])

    def _environments_key(self, call: Call, name: str) -> Answer:
        return self._public_key(call) if name in self.environments else error(404, "Not Found")

    def _get_environments_secret(self, call: Call, environment: str, name: str) -> Answer:
        return _secret_among(self.environments.get(environment, Environment()).secrets, name)

    def _put_environments_secret(self, call: Call, environment: str, name: str) -> Answer:
        return _store_among(self.environments[environment].secrets, name, call)


def _hook_json(number: int, asked: Json) -> Json:
    config = asked["config"]
    assert isinstance(config, dict)
    return {
        "active": True,
        **asked,
        **dict.fromkeys(("url", "test_url", "ping_url"), "https://github.test/hook"),
        **_TIMES,
        "id": number,
        "type": "Repository",
        "config": config | {"secret": "********"},
        "last_response": {"code": None, "status": "unused", "message": None},
    }


def _secret_among(stored: dict[str, bytes], name: str) -> Answer:
    return Answer.json(200, {"name": name, **_TIMES}) if name in stored else error(404, "Not Found")


def _store_among(stored: dict[str, bytes], name: str, call: Call) -> Answer:
    is_new = name not in stored
    stored[name] = base64.b64decode(json.loads(call.body)["encrypted_value"])
    return Answer.json(201, {}) if is_new else Answer(204)
