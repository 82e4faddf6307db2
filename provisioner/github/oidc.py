"""The job's OIDC token, with which a cloud lets it assume a role."""

from urllib.parse import urlencode

from provisioner.errors import Denied
from provisioner.github import replies
from provisioner.github.transport import FEW_TRIES, Transport
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log


def identity_token(url: str, request_token: str, audience: str, clock: Clock, log: Log) -> str:
    """Asks for a new token. Each lasts only minutes, but the job can ask for as long as it runs."""
    query = ("&" if "?" in url else "?") + urlencode({"audience": audience})
    reply = Transport(url, clock, log).request(
        "GET", query, token=request_token, retries=FEW_TRIES, success=replies.IDENTITY
    )
    if reply.status != 200:
        raise Denied(
            f"GitHub gave the job no OIDC token ({reply.message}).",
            "Add 'id-token: write' to the job's permissions.",
        )
    log.hide(reply.body["value"])
    return str(reply.body["value"])
