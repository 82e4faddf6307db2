"""The calls with which init reads and changes a repository's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.hooks import Hooks
from provisioner.github.records import Repository
from provisioner.github.subjects import USUAL_CLAIMS, SubjectForm
from provisioner.github.transport import DENIAL_STATUSES, FEW_TRIES, Reply, Transport

_FOR_VARIABLES = "the Variables (write) permission"
_FOR_ENVIRONMENTS = "the Actions (read) and Administration (write) permissions"


@dataclass(frozen=True)
class BranchRule:
    """Jobs of the branches or the tags that match this name may use an environment."""

    name: str
    kind: str


class RepositorySettings:
    def __init__(self, transport: Transport, token: str, repository: str) -> None:
        """This reads the repository, so it raises if the login cannot see it."""
        self._transport = transport
        self._token = token
        reply = self._call("GET", f"/repos/{repository}", replies.SETTINGS)
        if reply.status != 200:
            raise Denied(
                f"GitHub would not show {repository} ({reply.message}).",
                "Check --repository, and run 'gh auth login' or set GH_TOKEN to a valid token.",
            )
        self.repository = Repository.read(reply.body)
        self._actions = f"/repos/{self.repository.name}/actions"

    def hooks_of(self, organization: str) -> Hooks:
        """With no organization, these are the repository's own."""
        return Hooks(self._transport, self._token, organization or self.repository.name)

    def subject_form(self) -> SubjectForm:
        found, path = self.repository, "/oidc/customization/sub"
        reply = self._call("GET", self._actions + path, replies.SUBJECT)
        form = self._body(reply, "read the OIDC subject", "the Actions (read) permission")
        owner, _, name = found.name.partition("/")
        with_ids = f"{owner}@{found.owner_id}/{name}@{found.id}"
        named = with_ids if form.get("use_immutable_subject") else found.name
        claims = USUAL_CLAIMS if form["use_default"] else form.get("include_claim_keys")
        if not claims:  # The repository follows its organization's template.
            reply = self._call("GET", f"/orgs/{owner}/actions{path}", replies.CLAIM_KEYS)
            body = self._body(reply, "read the organization's OIDC subject", "the read:org scope")
            claims = body["include_claim_keys"] or USUAL_CLAIMS
        return SubjectForm(
            prefix=form.get("sub_claim_prefix") or f"repo:{named}",
            claims=tuple(claims),
            values={
                "repository": found.name,
                "repository_id": str(found.id),
                "repository_owner": owner,
                "repository_owner_id": str(found.owner_id),
            },
        )

    def variable(self, name: str) -> str | None:
        reply = self._call("GET", f"{self._actions}/variables/{name}", replies.VARIABLE)
        if reply.status == 404:
            return None
        return str(self._body(reply, f"read the variable {name}", _FOR_VARIABLES)["value"])

    def set_variable(self, name: str, value: str) -> None:
        path, body = f"{self._actions}/variables", {"name": name, "value": value}
        reply = self._call("PATCH", f"{path}/{name}", replies.CHANGED, body)
        if reply.status == 404:
            reply = self._call("POST", path, replies.CREATED, body)
        self._body(reply, f"store the variable {name}", _FOR_VARIABLES)

    def plan_has_environments(self) -> bool:
        """Rulesets come with the same plans, and only of those does GitHub say so when asked."""
        if not self.repository.is_private:
            return True
        reply = self._call("GET", f"/repos/{self.repository.name}/rulesets", replies.RULESETS)
        return not (reply.status == 403 and "upgrade" in reply.message.lower())

    def branch_rules(self, environment: str) -> list[BranchRule] | None:
        """Returns None if the environment is missing, or is not limited to named branches."""
        policy = (self._read_environment(environment) or {}).get("deployment_branch_policy")
        if not (policy and policy["custom_branch_policies"]):
            return None
        path = f"{self._environment(environment)}/deployment-branch-policies?per_page=100"
        reply = self._call("GET", path, replies.BRANCH_RULES)
        rules = self._body(reply, "read an environment", _FOR_ENVIRONMENTS)["branch_policies"]
        return [BranchRule(rule["name"], rule.get("type", "branch")) for rule in rules]

    def limit_environment(
        self, name: str, rules: Sequence[BranchRule], *, is_limited: bool
    ) -> None:
        """Makes the environment if need be. Between the two calls, no branch at all may use it."""
        path, action = self._environment(name), f"limit the environment {name}"
        if not is_limited:
            policy = {"protected_branches": False, "custom_branch_policies": True}
            body = _protections_of(self._read_environment(name)) | {
                "deployment_branch_policy": policy
            }
            self._body(
                self._call("PUT", path, replies.ENVIRONMENT, body), action, _FOR_ENVIRONMENTS
            )
        for rule in rules:
            asked = {"name": rule.name, "type": rule.kind}
            reply = self._call(
                "POST", f"{path}/deployment-branch-policies", replies.BRANCH_RULE, asked
            )
            self._body(reply, action, _FOR_ENVIRONMENTS)

    def has_secret(self, name: str, environment: str | None = None) -> bool | None:
        """Returns None if the login may not see secrets, and so may not store one either."""
        owner = self._environment(environment) if environment else self._actions
        reply = self._call("GET", f"{owner}/secrets/{name}", replies.SECRET)
        return {200: True, 404: False}.get(reply.status)

    def why_not_for_runners(self, token: str) -> str | None:
        """Returns GitHub's answer if this other token may not register a runner."""
        path = f"{self._actions}/runners/registration-token"
        # The registration token that this makes is dropped, and expires unused.
        reply = self._transport.request(
            "POST", path, token=token, retries=FEW_TRIES, success=replies.TOKEN
        )
        return None if reply.status == replies.TOKEN.status else reply.message

    def why_not_for_workflows(self, token: str) -> str | None:
        """Returns GitHub's answer if this other token may not even see the workflows."""
        reply = self._transport.request(
            "GET",
            f"{self._actions}/workflows",
            token=token,
            retries=FEW_TRIES,
            success=replies.WORKFLOWS,
        )
        return None if reply.status == replies.WORKFLOWS.status else reply.message

    def _environment(self, name: str) -> str:
        return f"/repos/{self.repository.name}/environments/{quote(name, safe='')}"

    def _read_environment(self, name: str) -> Any:
        reply = self._call("GET", self._environment(name), replies.ENVIRONMENT)
        is_missing = reply.status == 404
        return None if is_missing else self._body(reply, "read an environment", _FOR_ENVIRONMENTS)

    def _call(self, method: str, path: str, success: replies.Success, body: object = None) -> Reply:
        return self._transport.request(
            method, path, token=self._token, retries=FEW_TRIES, success=success, body=body
        )

    def _body(self, reply: Reply, action: str, needed: str) -> Any:
        if reply.status < 300:
            return reply.body
        cause = f"GitHub refused to {action} of {self.repository.name} ({reply.message})."
        if reply.status in DENIAL_STATUSES:
            raise Denied(cause, f"Log in as an admin of it. A token in GH_TOKEN needs {needed}.")
        raise ProvisionerError(cause)


def _protections_of(environment: Any) -> dict[str, object]:
    """Returns the rules that an update must repeat. Some plans refuse even their default values."""
    kept: dict[str, object] = {}
    for rule in (environment or {}).get("protection_rules", []):
        kept |= {key: rule[key] for key in ("wait_timer", "prevent_self_review") if rule.get(key)}
        if people := rule.get("reviewers"):
            kept["reviewers"] = [{"type": p["type"], "id": p["reviewer"]["id"]} for p in people]
    return kept
