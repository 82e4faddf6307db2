"""Recognises the failures of ssh that another try would not mend, and says what would."""

import re

from provisioner.front_end import FrontEnd


def refusal_in(output: str, front_end: FrontEnd) -> tuple[str, str] | None:
    """Returns what ssh said and the remedy, or None if the host may only be out of reach."""
    known_hosts = front_end.choose(
        action="'ssh-known-hosts', or else in ~/.ssh/known_hosts", command="~/.ssh/known_hosts"
    )
    pin = (
        "Check the key with the host's administrator, then pin it: put its line, as ssh-keyscan "
        f"prints it, in {known_hosts}. A gateway needs its own line."
    )
    keys = front_end.choose(
        action="Check the user name, 'ssh-key' and 'ssh-gateway-key'. A key must have no "
        "passphrase, and a secret that is not set reads as empty.",
        command="Check the user name and the key. A key with a passphrase must be in ssh-agent.",
    )
    config = f"Correct {front_end.name_of('ssh-config')}, or ~/.ssh/config."
    remedies = {
        r"[Hh]ost key for \S+ has changed|No \w+ host key is known for \S+": pin,
        r"Host key verification failed": pin,
        r"\S*:? ?Permission denied \(.*\)|Too many authentication failures": keys,
        r"line \d+: .*|Bad owner or permissions on .*": config,
    }
    for pattern, remedy in remedies.items():
        if match := re.search(pattern, output):
            return match[0].strip(), remedy
    return None
