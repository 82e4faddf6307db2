"""Reads the tokens and keys among the inputs. No message here shows a value."""

import re
from collections.abc import Mapping

from provisioner.model.settings import AppSettings, RoleSettings, SshSettings
from provisioner.runtime.text.fields import Fields, Form, canonical, trim

UNSET_SECRET_HINT = (
    "A secret reads as empty when it is not set, is misspelled, or the run comes from a fork"
)

_APP_ID = Form(r"[0-9]{1,20}|Iv[\w.]{4,40}", "the App ID or the Client ID from the app's settings")
_ROLE = Form(
    r"(?a)arn:aws[\w-]*:iam::[0-9]{12}:role/[\w+=,.@/-]{1,600}",
    "a role's ARN, such as arn:aws:iam::111122223333:role/provisioner",
)


def read_secret(inputs: Fields, key: str) -> str | None:
    value = inputs.text(key)
    if value and not re.fullmatch(r"[!-~]+", value):
        remedy = inputs.front_end.choose(action="Store the secret again", command="Set it again")
        raise inputs.error(key, "holds a space, a line break or a non-ASCII character", remedy)
    return value


def check_pair(inputs: Fields, first: str, second: str, what: str) -> None:
    given = [canonical(key) in inputs for key in (first, second)]
    if given[0] != given[1]:
        raise inputs.error(
            second if given[0] else first,
            f"is empty, but the other half of {what} is set",
            "Give both or neither"
            + inputs.front_end.choose(action=f". {UNSET_SECRET_HINT}", command=""),
        )


def read_app(inputs: Fields) -> AppSettings | None:
    check_pair(inputs, "github-app-id", "github-app-key", "the app's credentials")
    app_id = inputs.text("github-app-id", _APP_ID)
    if app_id is None:
        return None
    key = _private_key(inputs, "github-app-key")
    return AppSettings(id=app_id, key=key, front_end=inputs.front_end)


def read_role(inputs: Fields, environ: Mapping[str, str]) -> RoleSettings | None:
    arn = inputs.text("aws-role", _ROLE)
    if arn is None:
        return None
    if "aws-access-key" in inputs:
        raise inputs.error("aws-role", "and AWS_ACCESS_KEY are both set", "Give one")
    url, token = (environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not url or not token:
        raise inputs.error(
            "aws-role",
            "needs the job's OIDC token, and this job has none",
            "Add 'id-token: write' to the job's permissions; a fork's run cannot have it",
        )
    name = f"provisioner-{environ.get('GITHUB_RUN_ID') or 'manual'}"
    return RoleSettings(arn=arn, session_name=name, token_url=url, request_token=token)


def read_ssh(inputs: Fields, environ: Mapping[str, str]) -> SshSettings:
    return SshSettings(
        config=_file(inputs, "ssh-config"),
        key=_private_key(inputs, "ssh-key"),
        gateway_key=_private_key(inputs, "ssh-gateway-key"),
        known_hosts=_file(inputs, "ssh-known-hosts"),
        temp_dir=environ.get("RUNNER_TEMP"),
        front_end=inputs.front_end,
    )


def _file(inputs: Fields, key: str) -> str:
    """Returns a pasted key as OpenSSH needs it: with LF, no padding, and a final line break."""
    return "".join(f"{trim(line)}\n" for line in (inputs.text(key) or "").splitlines())


def _private_key(inputs: Fields, key: str) -> str:
    text = _file(inputs, key).replace("\\n", "\n").rstrip()
    if text and not re.fullmatch(
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\n.+\n-----END .*-----", text
    ):
        raise inputs.error(
            key, "is not a private key", "Store the whole file, with its BEGIN and END lines"
        )
    return text and f"{text}\n"
