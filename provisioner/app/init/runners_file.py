"""Decides whether the runners file is kept or written, and reads the entries that it will have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from provisioner.app.init.action_ref import ActionRef
from provisioner.app.init.files import as_yaml, render
from provisioner.app.init.workflows import Style
from provisioner.backends.common_keys import GPU
from provisioner.errors import InputError
from provisioner.inputs.list_file import DEFAULT_LIST, FileText
from provisioner.inputs.order import read_order
from provisioner.model import DefaultPlaces, Request
from provisioner.model.gpu import Gpu
from provisioner.model.lease import Run, is_made_up
from provisioner.runtime.text.fields import COMMAND_LINE, Fields, Warn

GPUS_TEXT = "EC2 has T4, A10G, L4, L40S, A100, H100 and others. L4:4 is a machine with four."


@dataclass(frozen=True)
class GpuChoice:
    typed: tuple[str, ...]  # These are the models that will do, each with any count.

    @classmethod
    def read(cls, text: str) -> "GpuChoice":
        fields = Fields(COMMAND_LINE, {"gpu": text})
        gpu = GPU.read(fields)
        if gpu is None:
            raise fields.wrong("gpu", text, "a model and perhaps a count, such as L4 or H100:2")
        return cls(tuple(map(_written, (gpu, *gpu.others))))

    def is_in(self, entry: Request) -> bool:
        wanted = GPU.read(Fields(COMMAND_LINE, {"gpu": ",".join(self.typed)}))
        return any(source.gpu == wanted for source in entry.sources)

    @property
    def label(self) -> str:
        return re.sub("[^a-z0-9]+", "-", " ".join(self.typed).lower())

    @property
    def yaml(self) -> str:
        listed = ", ".join(map(as_yaml, self.typed))
        return f"[{listed}]" if len(self.typed) > 1 else listed


def _written(gpu: Gpu) -> str:
    return gpu.model + (" SXM" if gpu.is_sxm else "") + (f":{gpu.count}" if gpu.count > 1 else "")


def new_text(
    style: Style, action: ActionRef, gpu: GpuChoice, region: str, types: Sequence[str] = ()
) -> str:
    """Types are given where 'gpu' alone would be refused, since its machine has many more."""
    note = "every GPU of a machine is paid for, used or not"
    return render(
        f"runners-{style.value}.yml",
        repository=action.repository,
        commit=action.commit,
        label=as_yaml(gpu.label),
        gpu=gpu.yaml,
        types=f"\n  aws-type: [{', '.join(types)}] # {note}" if types else "",
        region=region,
    )


def entries_in(text: str, default_places: DefaultPlaces, warn: Warn) -> list[Request]:
    try:
        return read_order(
            Fields(COMMAND_LINE, {"runs-on-list": FileText(text)}), Run(), default_places, warn
        ).requests
    except InputError as error:
        cause = error.cause.replace("--file (or --runs-on-list)", "It")
        raise InputError(f"{DEFAULT_LIST} has a mistake. {cause}", error.remedy) from None


def why_unsuitable(entries: list[Request], style: Style) -> str | None:
    """Returns why a new workflow of this style could not use these entries."""
    if not entries:
        return "it names no machine"
    if style is Style.START_STOP and len(entries) > 1:
        return "a start would launch every one of its entries"
    if style is Style.DISPATCHER and any(is_made_up(entry.label) for entry in entries):
        return "a dispatcher needs a 'runs-on' in each entry"
    return None
