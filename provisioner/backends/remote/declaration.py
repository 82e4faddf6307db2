"""The names and keys of Slurm and of SSH hosts, and how an entry with those keys is read."""

from dataclasses import dataclass
from typing import Any

from provisioner.backends.common_keys import KEPT_NAME, read_common
from provisioner.backends.interface import Backend
from provisioner.backends.key import Duration, Text, Texts
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.remote.sbatch_options import chooses_gpus, read_options
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.model.gpu import AnyGpu
from provisioner.runtime.text.fields import Fields, Form, truth_of

SLURM = "slurm"
HOST = "host"

_QUEUE_WAIT_S = 1800
# Nothing boots here, and partitions often allow no more than this.
_LIFETIME_S = 6 * 3600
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


@dataclass(frozen=True, kw_only=True)
class RemoteSource(Source):
    folder: str = "~/.provisioner"  # Each lease gets a folder of its own inside this one.
    kept_workspace: str = ""  # A command's folder is kept between runs under this name.

    @property
    def is_of_unknown_size(self) -> bool:
        return True

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        return AnyGpu()


@dataclass(frozen=True, kw_only=True)
class SlurmSource(RemoteSource):
    partitions: tuple[str, ...] = ()
    gres: str | None = None
    account: str | None = None
    options: tuple[str, ...] = ()
    # The rest are set in an offer's source, once the cluster has described itself.
    is_planned: bool = False
    share: tuple[str, ...] = ()  # These options ask for the GPUs' share of their node.
    doubt: str = ""  # This is a reason for which the job will probably never start.

    @property
    def is_of_unknown_size(self) -> bool:
        return False  # Slurm grants what is asked for.

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        # A node's GPUs are the job's only if it asks for some.
        return AnyGpu() if "gpu" in (self.gres or "") or chooses_gpus(self.options) else None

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
            **read_common(fields, _LIFETIME_S),
            folder=fields.text("slurm-dir", _FOLDER) or RemoteSource.folder,
            kept_workspace=_kept_workspace(fields),
            partitions=fields.texts("slurm-partition", _NAME),
            gres=fields.text("slurm-gres", _GRES),
            account=fields.text("slurm-account", _NAME),
            options=read_options(fields),
            queue_wait_s=fields.duration_s("slurm-queue-wait", _QUEUE_WAIT_S),
        )
        for place in slurm_places(fields, home)
    ]


def host_sources(fields: Fields, home: DefaultPlaces) -> list[Source]:
    folder = fields.text("ssh-dir", _FOLDER) or RemoteSource.folder
    return [
        RemoteSource(
            place=place,
            **read_common(fields, _LIFETIME_S),
            folder=folder,
            kept_workspace=_kept_workspace(fields),
        )
        for place in host_places(fields, home)
    ]


def _places(fields: Fields, backend: str, key: str) -> list[Place]:
    if names := fields.texts(key, _HOST):
        return [Place(backend, name) for name in names]
    raise fields.error(key, "is missing", f"Give {_HOST.described}")


def _kept_workspace(fields: Fields) -> str:
    name = fields.text("keep-workspace", KEPT_NAME) or "false"
    # A person may take the key for a switch.
    if (is_on := truth_of(name)) is not None:
        return "default" if is_on else ""
    return name


def _shared_ssh(wiring: Wiring) -> Any:
    """Both back ends use one folder of keys, and one connection to each host."""
    from provisioner.backends.remote.ssh import Ssh

    new = Ssh(wiring.settings.ssh)
    if wiring.shared.setdefault("ssh", new) is new:
        wiring.cleanup.callback(new.close)
    return wiring.shared["ssh"]


def _open_slurm(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.slurm import SlurmBackend

    return SlurmBackend(_shared_ssh(wiring), wiring)


def _open_host(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.host import HostBackend

    return HostBackend(_shared_ssh(wiring), wiring)


SLURM_KIND = BackendKind(
    name=SLURM,
    open=_open_slurm,
    lends_machines=True,
    keys={
        "slurm-host": Texts("The login node, or several clusters' in order.", "ci@login", _HOST),
        "slurm-partition": Texts("Partitions, tried in order.", "gpu", _NAME),
        "slurm-gres": Text("For sbatch's --gres. Default: from gpu.", "gpu:mi300x:8", _GRES),
        "slurm-account": Text("The account to charge.", "ci", _NAME),
        "slurm-options": Texts("More options for sbatch.", "--exclusive"),
        "slurm-queue-wait": Duration("How long to wait in each partition's queue.", "30m"),
        "slurm-dir": Text("Where each lease gets a folder.", RemoteSource.folder, _FOLDER),
    },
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
    keys={
        "ssh-host": Texts("A host, or a pool that is tried in order.", "ci@gpu-1", _HOST),
        "ssh-dir": Text("Where each lease gets a folder.", RemoteSource.folder, _FOLDER),
    },
    launch_keys=("ssh-host",),
    read_sources=host_sources,
    place_key="ssh-host",
    read_places=host_places,
)
