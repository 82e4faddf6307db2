"""The slurm- and ssh- keys."""

import re
import shlex

from provisioner.inputs.account import Home
from provisioner.inputs.common_keys import read_common
from provisioner.inputs.fields import Fields, Form, listed
from provisioner.model import HOST, SLURM, Place, RemoteSource, SlurmSource, Source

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
# The lease, the log or the deadline depends on each. sbatch also takes a long name's beginning.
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


def slurm_places(fields: Fields, home: Home) -> list[Place]:
    return _places(fields, SLURM, "slurm-host")


def host_places(fields: Fields, home: Home) -> list[Place]:
    return _places(fields, HOST, "ssh-host")


def slurm_sources(fields: Fields, home: Home) -> list[Source]:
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


def host_sources(fields: Fields, home: Home) -> list[Source]:
    folder = fields.text("ssh-dir", _FOLDER) or RemoteSource.folder
    return [
        RemoteSource(place=place, **read_common(fields), folder=folder)
        for place in host_places(fields, home)
    ]


def _places(fields: Fields, backend: str, key: str) -> list[Place]:
    if names := fields.texts(key, _HOST):
        return [Place(backend, name) for name in names]
    raise fields.error(key, f"is missing. Give {_HOST.described}")


def _options(fields: Fields) -> tuple[str, ...]:
    key, wanted = "slurm-options", "options of sbatch, such as --mem=64G --exclusive"
    given = fields.values.get(key)
    try:
        texts = [Fields(fields.where, {key: item}).verbatim(key) for item in listed(given)]
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError:
        raise fields.wrong(key, given, f"{wanted}, with every quote closed") from None
    for before, word in zip(["", *words], words, strict=False):
        # Anything else, sbatch would take for the script to run.
        if word == "--" or not (word.startswith("-") or re.fullmatch(r"-\w|--[\w-]+", before)):
            raise fields.wrong(key, given, wanted)
        name = word.partition("=")[0]
        for long, short in _OURS.items():
            if (short and name[:2] == f"-{short}") or (
                len(name) > 4 and f"--{long}".startswith(name)
            ):
                raise fields.error(
                    key,
                    f"has {name}, which provisioner sets or cannot allow. Remove it; the time "
                    "limit is 'max-lifetime', and the partition 'slurm-partition'",
                )
    return tuple(words)
