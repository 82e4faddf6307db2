"""What applies when nothing is said, for each way of asking for a machine."""

from dataclasses import dataclass

_HOUR_S = 3600


@dataclass(frozen=True, kw_only=True)
class Defaults:
    # GitHub gives a job 6 hours by default, and the boot must not come out of those.
    lifetime_s: int = 6 * _HOUR_S + 1800
    # A shared machine takes jobs only in the first half of its life.
    shared_lifetime_s: int = 2 * lifetime_s
    keep_warm_s: int = 60
    idle_s: int = _HOUR_S
    boot_s: int = 600
    bare_metal_boot_s: int = 1800  # Bare metal can take 20 minutes to reach our first boot step.
    capacity_wait_s: int = 0
    queue_wait_s: int = 1800
    max_machines: int = 8
    one_job: bool = True
    user: str = ""  # If no user is named, jobs run as user 1001.
    follows_cd: bool = False  # The runner goes into the folder where the pre-runner script ends.


FOR_AN_ENTRY = Defaults()
# Nothing boots on a host or a cluster, and partitions often allow no more than this.
FOR_A_LENT_MACHINE = Defaults(lifetime_s=6 * _HOUR_S, shared_lifetime_s=6 * _HOUR_S)
# No step waits for serve's machines, and giving up means cancelling a run.
FOR_SERVE = Defaults(capacity_wait_s=1800)
# Workflows that were written for machulav/ec2-github-runner count on these.
FOR_MACHULAV = Defaults(
    lifetime_s=24 * _HOUR_S, idle_s=6 * _HOUR_S, one_job=False, user="root", follows_cd=True
)
# A GPU image can take a quarter of an hour to pull.
FOR_A_POD = Defaults(boot_s=1200, shared_lifetime_s=FOR_AN_ENTRY.lifetime_s)
