"""Cut GitHub's OpenAPI description down to the operations that provisioner calls.

Usage: extract_openapi.py api.github.com.json > tests/data/github-openapi.json
The input is generated/api.github.com.json of the npm package @octokit/openapi.
"""

import json
import sys
from pathlib import Path
from typing import Any

# A repository and an organization both have these.
OF_EITHER = {
    "/actions/runners": ["get"],
    "/actions/runners/downloads": ["get"],
    "/actions/runners/generate-jitconfig": ["post"],
    "/actions/runners/registration-token": ["post"],
    "/actions/runners/{runner_id}": ["get", "delete"],
    "/hooks": ["get", "post"],
    "/hooks/{hook_id}": ["delete"],
    "/hooks/{hook_id}/deliveries": ["get"],
}
ENVIRONMENT_OPERATIONS = {
    "": ["get", "put"],
    "/deployment-branch-policies": ["get", "post"],
    "/secrets/public-key": ["get"],
    "/secrets/{secret_name}": ["get", "put"],
}
OPERATIONS = {
    **{
        scope + rest: methods
        for scope in ("/repos/{owner}/{repo}", "/orgs/{org}")
        for rest, methods in OF_EITHER.items()
    },
    "/orgs/{org}/actions/runner-groups/{runner_group_id}": ["get"],
    "/orgs/{org}/actions/runner-groups/{runner_group_id}/repositories": ["get"],
    "/orgs/{org}/actions/oidc/customization/sub": ["get"],
    "/orgs/{org}/repos": ["get"],
    "/installation/repositories": ["get"],
    "/repos/{owner}/{repo}": ["get"],
    "/repos/{owner}/{repo}/actions/oidc/customization/sub": ["get"],
    "/repos/{owner}/{repo}/actions/secrets/public-key": ["get"],
    "/repos/{owner}/{repo}/actions/secrets/{secret_name}": ["get", "put"],
    "/repos/{owner}/{repo}/actions/variables": ["post"],
    "/repos/{owner}/{repo}/actions/variables/{name}": ["get", "patch"],
    "/repos/{owner}/{repo}/actions/runs": ["get"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}": ["get"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/attempts/{attempt_number}": ["get"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/jobs": ["get"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/cancel": ["post"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/force-cancel": ["post"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/rerun": ["post"],
    "/repos/{owner}/{repo}/actions/runs/{run_id}/rerun-failed-jobs": ["post"],
    "/repos/{owner}/{repo}/actions/workflows": ["get"],
    "/repos/{owner}/{repo}/actions/workflows/{workflow_id}/runs": ["get"],
    "/repos/{owner}/{repo}/actions/workflows/{workflow_id}/dispatches": ["post"],
    "/repos/{owner}/{repo}/contents/{path}": ["get"],
    "/repos/{owner}/{repo}/rulesets": ["get"],
    "/repos/{owner}/{repo}/environments": ["get"],
    **{
        f"/repos/{{owner}}/{{repo}}/environments/{{environment_name}}{rest}": methods
        for rest, methods in ENVIRONMENT_OPERATIONS.items()
    },
    "/repos/{owner}/{repo}/installation": ["get"],
    "/app/installations/{installation_id}/access_tokens": ["post"],
    "/repos/{owner}/{repo}/statuses/{sha}": ["post"],
    "/repos/{owner}/{repo}/releases/latest": ["get"],
}
PROSE = ("description", "example", "examples", "externalDocs", "summary", "tags", "title")


def extract(whole: dict[str, Any]) -> dict[str, Any]:
    components: dict[str, dict[str, Any]] = {}

    def trim(node: Any, are_names: bool = False) -> Any:
        if isinstance(node, list):
            return [trim(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            kind, name = node["$ref"].split("/")[2:]
            if name not in components.setdefault(kind, {}):
                components[kind][name] = None  # Schemas can refer to themselves.
                components[kind][name] = trim(whole["components"][kind][name])
        return {
            key: trim(value, key == "properties" and not are_names)
            for key, value in node.items()
            if are_names or not (key in PROSE or key.startswith("x-"))
        }

    paths = {
        path: {method: trim(whole["paths"][path][method]) for method in methods}
        for path, methods in OPERATIONS.items()
    }
    return {"info": whole["info"], "paths": paths, "components": components}


if __name__ == "__main__":
    print(json.dumps(extract(json.loads(Path(sys.argv[1]).read_text())), sort_keys=True))
