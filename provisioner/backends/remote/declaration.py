"""The names and keys of Slurm and of SSH hosts, and how an entry with those keys is read."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from provisioner.backends.common_keys import read_common
from provisioner.backends.interface import Backend
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.runtime.text.fields import Fields, Form, as_list

SLURM = "slurm"
HOST = "host"

_QUEUE_WAIT_S = 1800
_HOST = Form(
    r"(?a)(\w[\w.-]{0,63}@)?\w[\w.-]{0,200}(:[0-9]{1,5})?",
    "a host as ssh knows it, such as gpu-1 or ci@gpu-1.example.com:2222",
)
_FOLDER = Form(
    r"(?a)~|(~/)?[\w./@+][\w ./@+-]{0,500}",
    "a folder such as /scratch/ci or ~/ci, of letters, digits and ./@+_-",
)
_NAME = Form(r"(?a)\w[\w.+-]{0,100}", "a name of letters, digits and .+_-")
_GRES = Form(r"(?a)\w[\w.:,/=-]{0,200}", "what sbatch's --gres takes, such as gpu:mi300x:8")
# Users may not give these options, because the lease, the log or the deadline depends on each.
# sbatch also accepts the beginning of a long option's name.
_OURS = {
    "job-name": "J",
    "comment": "",
    "output": "o",
    "error": "e",
    "chdir": "D",
    "time": "t",
    "partition": "p",
    "export": "",
    "requeue": "",
    "array": "a",
    "wrap": "",
    "wait": "W",
    "clusters": "M",
    "test-only": "",
}


@dataclass(frozen=True, kw_only=True)
class RemoteSource(Source):
    folder: str = "~/.provisioner"  # Each lease gets a folder of its own inside this one.


@dataclass(frozen=True, kw_only=True)
class SlurmSource(RemoteSource):
    partitions: tuple[str, ...] = ()
    gres: str | None = None
    account: str | None = None
    options: tuple[str, ...] = ()

    @property
    def longest_queueing_s(self) -> int:
        return self.queue_wait_s * (len(self.partitions) or 1)


def slurm_places(fields: Fields, home: DefaultPlaces) -> list[Place]:
    return _places(fields, SLURM, "slurm-host")


def host_places(fields: Fields, home: DefaultPlaces) -> list[Place]:
    return _places(fields, HOST, "ssh-host")


def slurm_sources(fields: Fields, home: DefaultPlaces) -> list[Source]:
    return [
        SlurmSource(
            place=place,
            **read_common(fields),
            folder=fields.text("slurm-dir", _FOLDER) or RemoteSource.folder,
            partitions=fields.texts("slurm-partition", _NAME),
            gres=fields.text("slurm-gres", _GRES),
            account=fields.text("slurm-account", _NAME),
            options=_options(fields),
            queue_wait_s=fields.duration_s("slurm-queue-wait", _QUEUE_WAIT_S),
        )
        for place in slurm_places(fields, home)
    ]


def host_sources(fields: Fields, home: DefaultPlaces) -> list[Source]:
    folder = fields.text("ssh-dir", _FOLDER) or RemoteSource.folder
    return [
        RemoteSource(place=place, **read_common(fields), folder=folder)
        for place in host_places(fields, home)
    ]


def _places(fields: Fields, backend: str, key: str) -> list[Place]:
    if names := fields.texts(key, _HOST):
        return [Place(backend, name) for name in names]
    raise fields.error(key, "is missing", f"Give {_HOST.described}")


def _options(fields: Fields) -> tuple[str, ...]:
    key, wanted = "slurm-options", "options of sbatch, such as --mem=64G --exclusive"
    given = fields.values.get(key)
    try:
        texts = [Fields(fields.where, {key: item}).verbatim(key) for item in as_list(given)]
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError:
        raise fields.wrong(key, given, f"{wanted}, with every quote closed") from None
    for before, word in zip(["", *words], words, strict=False):
        # sbatch would take any other word for the script to run.
        if word == "--" or not (word.startswith("-") or re.fullmatch(r"-\w|--[\w-]+", before)):
            raise fields.wrong(key, given, wanted)
        name = word.partition("=")[0]
        for long, short in _OURS.items():
            if (short and name[:2] == f"-{short}") or (
                len(name) > 4 and f"--{long}".startswith(name)
            ):
                raise fields.error(
                    key,
                    f"has {name}, which provisioner sets or cannot allow",
                    "Remove it; the time limit is 'max-lifetime', and the partition "
                    "'slurm-partition'",
                )
    return tuple(words)


def _shared_ssh(wiring: Wiring) -> Any:
    """Both back ends use one folder of keys, and one connection to each host."""
    from provisioner.backends.remote.ssh import Ssh

    new = Ssh(wiring.settings.ssh)
    if wiring.shared.setdefault("ssh", new) is new:
        wiring.cleanup.callback(new.close)
    return wiring.shared["ssh"]


def _open_slurm(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.slurm import SlurmBackend

    return SlurmBackend(_shared_ssh(wiring), wiring.clock, wiring.log)


def _open_host(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.host import HostBackend

    return HostBackend(_shared_ssh(wiring), wiring.clock, wiring.log)


SLURM_KIND = BackendKind(
    name=SLURM,
    open=_open_slurm,
    lends_machines=True,
    keys=(
        "slurm-host",
        "slurm-partition",
        "slurm-gres",
        "slurm-account",
        "slurm-options",
        "slurm-queue-wait",
        "slurm-dir",
    ),
    launch_keys=("slurm-host",),
    gpu_keys=("slurm-gres",),
    read_sources=slurm_sources,
    place_key="slurm-host",
    read_places=slurm_places,
)
HOST_KIND = BackendKind(
    name=HOST,
    open=_open_host,
    lends_machines=True,
    keys=("ssh-host", "ssh-dir"),
    launch_keys=("ssh-host",),
    read_sources=host_sources,
    place_key="ssh-host",
    read_places=host_places,
)
