"""The keys and the configuration for SSH, as the inputs give them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from provisioner.front_end import FrontEnd
from provisioner.runtime.text.credentials import read_pasted_file, read_private_key
from provisioner.runtime.text.fields import Fields


@dataclass(frozen=True, kw_only=True)
class SshSettings:
    """These are the contents of files. Where one is empty, the user's own file is used."""

    config: str = ""
    key: str = field(default="", repr=False)
    gateway_key: str = field(default="", repr=False)
    known_hosts: str = ""
    temp_dir: str | None = None
    front_end: FrontEnd = FrontEnd.ACTION


def read_login(inputs: Fields, environ: Mapping[str, str]) -> SshSettings:
    return SshSettings(
        config=read_pasted_file(inputs, "ssh-config"),
        key=read_private_key(inputs, "ssh-key"),
        gateway_key=read_private_key(inputs, "ssh-gateway-key"),
        known_hosts=read_pasted_file(inputs, "ssh-known-hosts"),
        temp_dir=environ.get("RUNNER_TEMP"),
        front_end=inputs.front_end,
    )
