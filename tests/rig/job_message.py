"""A job, turned from the form of a workflow file into the message that GitHub sends a runner."""

import re
import uuid

# These are the runner's own numbers for the kinds of a template's tokens.
_MAPPING, _EXPRESSION = 2, 3


def job_message(job, sandbox, url, access_token, server_url):
    github = sandbox.github
    connection = {
        "name": "SystemVssConnection",
        "url": url,
        "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": access_token}},
    }
    variables = {
        "system.culture": "en-US",
        "DistributedTask.AllowRunnerContainerHooks": "true",
        "system.github.job": "job",
        "system.github.launch_endpoint": github.url,
        "system.github.results_endpoint": github.url,
    }
    secrets = {"system.github.token": github.workflow_token, **job.secrets}
    about_the_run = {
        "repository": sandbox.repository,
        "run_id": str(job.run_id),
        "run_attempt": "1",
        "ref": job.ref,
        "api_url": github.url,
        "server_url": server_url,
        "event": {"repository": {"id": 1}, **job.event},
    }
    empty = {name: _context({}) for name in ("strategy", "matrix", "needs", "inputs", "vars")}
    return {
        "messageType": "RunnerJobRequest",
        "plan": {"planId": str(uuid.uuid4())},
        "timeline": {"id": str(uuid.uuid4())},
        "jobId": job.id,
        "jobName": "job",
        "jobDisplayName": "job",
        "requestId": 1,
        "variables": {name: {"value": value} for name, value in variables.items()}
        | {name: {"value": value, "isSecret": True} for name, value in secrets.items()},
        "mask": [],
        "contextData": {"github": _context(about_the_run), **empty},
        "resources": {"endpoints": [connection]},
        "steps": [_step(step, number) for number, step in enumerate(job.steps)],
        "environmentVariables": [_mapping(job.env)],
        "jobOutputs": _mapping(job.outputs),
        "jobContainer": job.container and _mapping(job.container),
    }


def _step(step, number):
    if "run" in step:
        reference, inputs = {"type": "script"}, {"script": step["run"]}
    else:
        name, _, ref = step["uses"].partition("@")
        reference = {"type": "repository", "repositoryType": "GitHub", "name": name, "ref": ref}
        inputs = step["with"]
    name = step.get("id", f"__step{number}")
    return {
        "type": "action",
        "id": str(uuid.uuid4()),
        "name": name,
        "contextName": name,
        "displayNameToken": step.get("name"),
        "condition": step.get("if", "success()"),
        "reference": reference,
        "inputs": _mapping(inputs),
    }


def _mapping(values):
    def token(text):
        expression = re.fullmatch(r"\$\{\{ (.*) }}", text)
        return {"type": _EXPRESSION, "expr": expression[1]} if expression else text

    pairs = [{"Key": key, "Value": token(value)} for key, value in values.items()]
    return {"type": _MAPPING, "map": pairs}


def _context(values):
    if not isinstance(values, dict):
        return values
    return {"t": _MAPPING, "d": [{"k": k, "v": _context(value)} for k, value in values.items()]}
