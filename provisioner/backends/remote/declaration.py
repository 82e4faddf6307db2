"""The keys of Slurm and of SSH hosts, how an entry with those is read, and what each can do."""

from functools import partial
from typing import Any

from provisioner.backends.common_keys import KEEP_WORKSPACE, read_common
from provisioner.backends.interface import Backend
from provisioner.backends.key import Duration, Text, Texts
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.remote.login import read_login
from provisioner.backends.remote.sbatch_options import OPTIONS
from provisioner.backends.remote.source import HOST, SLURM, RemoteSource, SlurmSource
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.model.defaults import FOR_A_LENT_MACHINE
from provisioner.runtime.text.fields import Fields, Form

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

_LOGIN_NODES = Texts(
    "slurm-host",
    "The login node, or several clusters' in order.",
    "ci@login",
    _HOST,
    never_empty=True,
)
_PARTITIONS = Texts("slurm-partition", "Partitions, tried in order.", "gpu", _NAME)
_RESOURCES = Text("slurm-gres", "For sbatch's --gres. Default: from gpu.", "gpu:mi300x:8", _GRES)
_ACCOUNT = Text("slurm-account", "The account to charge.", "ci", _NAME, never_empty=True)
_QUEUE_WAIT = Duration("slurm-queue-wait", "How long to wait in each partition's queue.", "30m")
_SLURM_FOLDER = Text("slurm-dir", "Where each lease gets a folder.", RemoteSource.folder, _FOLDER)
_HOSTS = Texts(
    "ssh-host", "A host, or a pool that is tried in order.", "ci@gpu-1", _HOST, never_empty=True
)
_HOST_FOLDER = _SLURM_FOLDER.under("ssh-dir")


def _slurm_sources(fields: Fields, default_places: DefaultPlaces) -> list[Source]:
    return [
        SlurmSource(
            place=place,
            **read_common(fields, FOR_A_LENT_MACHINE),
            folder=_SLURM_FOLDER.read(fields) or RemoteSource.folder,
            kept_workspace=KEEP_WORKSPACE.read(fields),
            partitions=_PARTITIONS.read(fields),
            gres=_RESOURCES.read(fields),
            account=_ACCOUNT.read(fields),
            options=OPTIONS.read(fields),
            queue_wait_s=_QUEUE_WAIT.read(fields) or FOR_A_LENT_MACHINE.queue_wait_s,
        )
        for place in SLURM_KIND.read_places(fields, default_places)
    ]


def _host_sources(fields: Fields, default_places: DefaultPlaces) -> list[Source]:
    return [
        RemoteSource(
            place=place,
            **read_common(fields, FOR_A_LENT_MACHINE),
            folder=_HOST_FOLDER.read(fields) or RemoteSource.folder,
            kept_workspace=KEEP_WORKSPACE.read(fields),
        )
        for place in HOST_KIND.read_places(fields, default_places)
    ]


def _places(backend: str, key: Texts, fields: Fields, default_places: DefaultPlaces) -> list[Place]:
    if names := key.read(fields):
        return [Place(backend, name) for name in names]
    raise fields.error(key.name, "is missing", f"Give {_HOST.described}")


def _shared_ssh(wiring: Wiring) -> Any:
    """Both back ends use one folder of keys, and one connection to each host."""
    from provisioner.backends.remote.ssh import Ssh

    new = Ssh(wiring.settings.logins[HOST])
    if wiring.shared.setdefault("ssh", new) is new:
        wiring.cleanup.callback(new.close)
    return wiring.shared["ssh"]


def _open_slurm(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.slurm import SlurmBackend

    return SlurmBackend(_shared_ssh(wiring), wiring)


def _open_host(wiring: Wiring) -> Backend:
    from provisioner.backends.remote.host import HostBackend

    return HostBackend(_shared_ssh(wiring), wiring)


_reached_by_ssh = partial(
    BackendKind,
    has_queue=True,
    runs_commands=True,
    listing_lags=False,
    needs_pacing=False,
    lease_is_public=True,
    is_billed=False,
    runs_as_login=True,
    fork_risk="run as your own user on {}, and could stay there",
    read_login=read_login,
    inputs=("ssh-config", "ssh-key", "ssh-gateway-key", "ssh-known-hosts"),
    secret_inputs=("ssh-key", "ssh-gateway-key"),
)
SLURM_KIND = _reached_by_ssh(
    name=SLURM,
    title="Slurm",
    open=_open_slurm,
    keys=(_LOGIN_NODES, _PARTITIONS, _RESOURCES, _ACCOUNT, OPTIONS, _QUEUE_WAIT, _SLURM_FOLDER),
    launch_keys=(_LOGIN_NODES,),
    gpu_keys=(_RESOURCES,),
    read_sources=_slurm_sources,
    place_key=_LOGIN_NODES,
    read_places=partial(_places, SLURM, _LOGIN_NODES),
    id_pattern=r"([\w.@:-]{1,300}):[0-9]{1,64}",
)
HOST_KIND = _reached_by_ssh(
    name=HOST,
    title="a host",
    open=_open_host,
    keys=(_HOSTS, _HOST_FOLDER),
    launch_keys=(_HOSTS,),
    read_sources=_host_sources,
    place_key=_HOSTS,
    read_places=partial(_places, HOST, _HOSTS),
    id_pattern=r"([\w.@:-]{1,300}):(?![0-9]+\Z)[\w-]{1,64}",
)
