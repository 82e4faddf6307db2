"""A shell on a VM through Identity-Aware Proxy, which needs no port that the internet can reach."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from typing import Any

from provisioner.boot.render import as_one_command, entering_script
from provisioner.errors import ProvisionerError
from provisioner.model import Check, CheckStatus, Machine, Place
from provisioner.runtime.foreground import need_a_program, run_in_the_foreground

_PROXY = "35.235.240.0/20"  # Google's proxy connects from these addresses.
_SSH_FAILED, _SSH_PORT = 255, 22
_OPEN_THE_FIREWALL = (
    f"Let {_PROXY} reach port 22 of the VMs' network: gcloud compute firewall-rules create "
    f"allow-iap-ssh --allow tcp:22 --source-ranges {_PROXY}"
)
_ROLES = (
    "Your login needs the roles IAP-secured Tunnel User and Compute Instance Admin, and Service "
    "Account User if the VM has an account."
)


def open_shell(machine: Machine, command: Sequence[str], *, has_terminal: bool) -> int:
    words = [_need_gcloud(), "compute", "ssh", machine.id, f"--project={machine.place}"]
    words += [f"--zone={machine.zone}", "--tunnel-through-iap"]
    words += [f"--command={as_one_command(entering_script(command))}"]
    status = run_in_the_foreground([*words, f"--ssh-flag={'-t' if has_terminal else '-T'}"])
    if status == _SSH_FAILED:
        raise ProvisionerError(
            f"The connection to {machine} failed, or ended with the machine.",
            f"{_ROLES} {_OPEN_THE_FIREWALL}",
        )
    return status


def check_shell(project: Place) -> list[Check]:
    name = f"{project}: shell"
    try:
        rules = _firewall_rules(project)
    except ProvisionerError as error:
        return [Check(name, CheckStatus.WARNING, error.cause, error.remedy)]
    if not any(map(_admits_the_proxy, rules)):
        detail = "no firewall rule admits Identity-Aware Proxy"
        return [Check(name, CheckStatus.WARNING, detail, _OPEN_THE_FIREWALL)]
    return [
        Check(name, CheckStatus.OK, "gcloud is logged in, and a firewall rule admits its proxy"),
        Check(name, CheckStatus.NOT_CHECKED, "your roles", _ROLES),
    ]


def _need_gcloud() -> str:
    return need_a_program("gcloud", "Install the Google Cloud CLI, and run 'gcloud auth login'.")


def _firewall_rules(project: Place) -> Any:
    words = [_need_gcloud(), "compute", "firewall-rules", "list", f"--project={project}"]
    try:
        done = subprocess.run(
            [*words, "--format=json", "--quiet"], capture_output=True, timeout=60, check=True
        )
        return json.loads(done.stdout)
    except (subprocess.SubprocessError, ValueError):
        raise ProvisionerError(
            "gcloud could not list the firewall's rules", f"Run 'gcloud auth login'. {_ROLES}"
        ) from None


def _admits_the_proxy(rule: Mapping[str, Any]) -> bool:
    sources = [ip_network(text, strict=False) for text in rule.get("sourceRanges", ())]
    proxy = ip_network(_PROXY)
    is_from_it = any(proxy[0] in source and proxy[-1] in source for source in sources)
    spans = (
        span.split("-")
        for allowed in rule.get("allowed", ())
        if allowed["IPProtocol"] in ("tcp", "6", "all")
        for span in allowed.get("ports", ["0-65535"])
    )
    is_for_ssh = any(int(span[0]) <= _SSH_PORT <= int(span[-1]) for span in spans)
    return is_from_it and is_for_ssh and not rule.get("disabled")
