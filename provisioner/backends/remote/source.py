"""What an entry asks of a host or of a Slurm cluster."""

from dataclasses import dataclass

from provisioner.backends.remote.sbatch_options import chooses_gpus
from provisioner.model import Source
from provisioner.model.gpu import AnyGpu

SLURM = "slurm"
HOST = "host"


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
