"""Checks calls to the stand-in, and its replies, against GitHub's published description."""

import json
import re
from functools import cache
from pathlib import Path

from openapi_schema_validator import OAS30Validator


def admit_null(node):
    """GitHub marks an enum nullable without listing null, as OpenAPI allowed before 3.0.3."""
    if node.get("nullable") is True and "enum" in node:
        node["enum"].append(None)
    return node


SPEC_FILE = Path(__file__).parents[1] / "data/github-openapi.json"
SPEC = json.loads(SPEC_FILE.read_text(), object_hook=admit_null)
# GitHub can answer these anywhere, and describes them for only some operations.
UNIVERSAL_ERRORS = (401, 403, 404)


def check_call(call, prefix=""):
    template, operation = find_operation(call.method, call.path.removeprefix(prefix))
    method = call.method.lower()
    known = {resolve(parameter)["name"] for parameter in operation.get("parameters", [])}
    assert set(call.parameters) <= known, f"{template} takes no {set(call.parameters) - known}"
    if "requestBody" in operation and (call.body or operation["requestBody"].get("required")):
        validate(template, method, None, call.body)
    status = call.answer.status
    if status == 304 or (status in UNIVERSAL_ERRORS and str(status) not in operation["responses"]):
        return
    assert str(status) in operation["responses"], f"{template} never answers {status}"
    validate(template, method, str(status), call.answer.body)


def find_operation(method, path):
    for template in sorted(SPEC["paths"], key=lambda template: template.count("{")):
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template.replace("{path}", ".+")), path):
            return template, SPEC["paths"][template][method.lower()]
    raise AssertionError(f"GitHub has no {method} {path}")


@cache
def validate(template, method, status, body):
    operation = SPEC["paths"][template][method]
    message = resolve(operation["responses"][status] if status else operation["requestBody"])
    if "content" in message:
        schema = message["content"]["application/json"]["schema"]
        OAS30Validator({**schema, "components": SPEC["components"]}).validate(json.loads(body))
    elif status == "204":
        assert not body


def resolve(node):
    if "$ref" not in node:
        return node
    kind, name = node["$ref"].split("/")[2:]
    return SPEC["components"][kind][name]
