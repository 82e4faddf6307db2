"""The marks on a machine that say whose it is and when it expires. This is the stored format."""

import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

from provisioner.model.places import Place

SCHEMA = "1"
# An older reaper would take a shared machine for an idle one. It spares a lease of this schema.
SHARED_SCHEMA = "2"
MANUAL = "manual"
# Every runner has these, so they say nothing of whose it is.
COMMON_LABELS = ("self-hosted", "linux", "x64", "arm64")
# The random part of a served runner's name begins with this. It marks a registration or a job as
# serve's where no lease is at hand.
SERVED_MARK = "5e7"
FIELDS = ("schema", "repository", "run", "label", "runner", "expires")
SHARED_FIELDS = ("seats", "scope", "open-until")
HOLD_FIELD = "hold-seconds"
REPOSITORY = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}/(?!\.\.?\Z)[A-Za-z0-9_.-]{1,100}"

# The runners of a shared machine have its name, with a number after it.
_RUNNER_NAME = re.compile(r"(provisioner-([0-9]{1,20}|manual)-([0-9]{1,9})-[0-9a-f]{8})(-[0-9]+)?")
# The name of a companion's marker has the ids of its run and of its job.
COMPANION_MARKER = re.compile(r"provisioner-companion-([0-9]{1,20})-([0-9]{1,20})")
_SHARD = re.compile(r"(?is)(.+)-([0-9]{1,20}|manual)-([0-9]{1,9})-shard([0-9]{1,9})-([0-9a-f]{4})")
# A shard's label keeps this many characters of its entry's, to stay within GitHub's 256.
_STEM = 200
_MOST_RERUNS = 50  # GitHub lets a run be re-run this many times.
_REGIONS = re.compile(r"[a-z0-9:-]+(,[a-z0-9:-]+)*")
# A region is stored as BACKEND:NAME, except that those of this back end have only their names.
_BARE_REGIONS = "ec2"
_SCHEMAS = (SCHEMA, SHARED_SCHEMA)
_RUN = re.compile(r"([0-9]{1,20})/([0-9]{1,9})")


@dataclass(frozen=True)
class Run:
    """This is a workflow run. Its id is MANUAL for a start that was made outside one."""

    id: str = MANUAL
    attempt: int = 1

    def __str__(self) -> str:
        return MANUAL if self.id == MANUAL else f"{self.id}/{self.attempt}"

    def new_runner_name(self, mark: str = "") -> str:
        while (digits := secrets.token_hex(4)).startswith(SERVED_MARK):
            pass
        return f"provisioner-{self.id}-{self.attempt}-{(mark + digits)[:8]}"

    def new_label(self) -> str:
        return f"gpu-{self.id}-{self.attempt}-{secrets.token_hex(2)}"

    def made(self, label: str) -> bool:
        """Returns whether the label has a form that any attempt of this run would make up."""
        shard = Shard.read(label)
        default = re.fullmatch(rf"(?i)gpu-{self.id}-[0-9]+-[0-9a-f]{{4}}", label)
        return bool(default or (shard and shard.run.id == self.id))

    def earlier_labels(self, label: str) -> list[tuple[str, int]]:
        """Returns what a label that holds the run's id and attempt was in each earlier attempt.

        A stop job that is re-run alone works its label out again, and so gets the new number.
        """
        run_id = rf"(?<![0-9]){self.id}"
        if re.search(rf"{run_id}[-_./]?[0-9]", label):
            found = re.search(rf"{run_id}[-_./]?({self.attempt})(?![0-9])", label)
        else:
            found = re.search(rf"{run_id}[^0-9](?:.*[^0-9])?({self.attempt})\Z", label)
        if found is None:
            return []
        before, after = label[: found.start(1)], label[found.end(1) :]
        attempts = range(1, self.attempt)[-_MOST_RERUNS:]
        return [(f"{before}{attempt}{after}", attempt) for attempt in attempts]

    def owns(self, runner_name: str) -> bool:
        """Returns whether any attempt of this run made the runner."""
        run = run_of(runner_name)
        return run is not None and run.id == self.id


def companion_run(runner_name: str) -> str | None:
    """Returns the run whose companion registered this marker, or None for any other runner."""
    match = COMPANION_MARKER.fullmatch(runner_name)
    return match[1] if match else None


def in_lower_case(labels: Iterable[str]) -> frozenset[str]:
    """Returns the labels as GitHub compares them."""
    return frozenset(map(str.lower, labels))


def looks_served(runner_name: str) -> bool:
    run = run_of(runner_name)
    is_marked = lease_name(runner_name)[-8:].startswith(SERVED_MARK)
    return run is not None and run.id != MANUAL and is_marked


def lease_name(runner_name: str) -> str:
    """Returns the name that is in the lease of the runner's machine."""
    match = _RUNNER_NAME.fullmatch(runner_name)
    return match[1] if match else runner_name


def names_the_run(labels: Iterable[str], run_id: str) -> bool:
    return any(re.search(rf"(?<![0-9]){run_id}(?![0-9])", label) for label in labels)


def is_made_up(label: str) -> bool:
    """Returns whether the label has the form that start gives to an entry with none."""
    return re.fullmatch(rf"(?i)gpu-([0-9]+|{MANUAL})-[0-9]+-[0-9a-f]{{4}}", label) is not None


def entry_name(label: str, run: Run) -> str:
    """Returns an entry's label as a plain word, without what differs from run to run."""
    label = "gpu" if is_made_up(label) else label.lower()
    own = rf"(?<![0-9]){run.id}([-_.]{run.attempt})?(?![0-9])|[0-9a-f]{{40}}"
    return "-".join(re.findall("[a-z0-9]+", re.sub(own, "", label)))[:60] or "gpu"


def run_of(runner_name: str) -> Run | None:
    """Returns the run that made the runner, or None for a runner that is not ours."""
    match = _RUNNER_NAME.fullmatch(runner_name)
    return Run(match[2], int(match[3])) if match else None


@dataclass(frozen=True)
class Shard:
    """This is the label of one row of a matrix.

    The lease holds only the entry's label, so the mark also begins the random part of the runner's
    name. That ties a machine to its shard with no help from GitHub.
    """

    entry_label: str
    run: Run
    row: int
    mark: str  # This is four hexadecimal digits.

    def __str__(self) -> str:
        stem, run = self.entry_label[:_STEM], self.run
        return f"{stem}-{run.id}-{run.attempt}-shard{self.row}-{self.mark}"

    @classmethod
    def read(cls, label: str) -> "Shard | None":
        match = _SHARD.fullmatch(label.lower())
        return match and cls(match[1], Run(match[2], int(match[3])), int(match[4]), match[5])

    def is_of(self, entry_label: str) -> bool:
        return self.entry_label[:_STEM].lower() == entry_label[:_STEM].lower()


@dataclass(frozen=True, kw_only=True)
class Share:
    """This says which jobs a shared machine may take."""

    seats: int  # So many jobs fit on it at once.
    scope: str  # This is a digest of its entry. For one run's machine, "-" and the run's id follow.
    open_until: datetime  # It gets no new job after this.

    @property
    def only_run(self) -> str:
        return self.scope.partition("-")[2]


@dataclass(frozen=True, kw_only=True)
class Lease:
    repository: str
    run: Run
    label: str
    runner: str
    expires: datetime
    share: Share | None = None
    hold_s: int = 0  # The machine is kept for this long after its job has failed.
    held_since: datetime | None = None  # Its command failed then. Of a job, only GitHub knows.
    # The rest are optional. An entry's own tags can crowd them out, so they are in order of
    # importance.
    one_job: bool | None = None  # This says whether its runner takes only one job.
    repository_id: str = ""  # Unlike the name, this survives a rename.
    regions: tuple[str, ...] = ()  # Its start may have put other machines in any of these.
    workflow: str = ""  # Only people and cost reports read this.

    @property
    def first_runner(self) -> str:
        """Returns the name of the runner with which the machine is launched."""
        return f"{self.runner}-1" if self.share else self.runner

    @property
    def served_run(self) -> Run | None:
        """Returns the run that serve launched the machine for, or None if serve did not.

        GitHub may give a served runner any run's job, so its lease is of no run. That keeps the
        stop and the reap of every release away from it.
        """
        named = run_of(self.runner)
        return named if self.run.id == MANUAL and named and named.id != MANUAL else None

    @property
    def other_places(self) -> list[Place]:
        """Returns the regions in which its start may have put other machines."""
        parts = (region.rpartition(":") for region in self.regions)
        return [Place(backend or _BARE_REGIONS, name) for backend, _, name in parts]

    def belongs_to(self, repository: str, run: Run | None = None) -> bool:
        """Returns whether the lease is of this repository and run. None stands for any run."""
        same_run = run is None or self.run.id == run.id
        return same_run and self.repository.lower() == repository.lower()

    def answers_to(self, label: str) -> bool:
        """Returns whether the label is that of the machine's entry, or of its own shard.

        A shared machine may hold any of its entry's shards.
        """
        if label.lower() == self.label.lower():
            return True
        shard = Shard.read(label)
        return bool(
            shard
            and shard.is_of(self.label)
            and shard.run == self.run
            and (self.share or self.runner[-8:].startswith(shard.mark))
        )

    def fields(self) -> dict[str, str]:
        optional = {
            HOLD_FIELD: str(self.hold_s or ""),
            "held-since": _time(self.held_since) if self.held_since else "",
            "one-job": "" if self.one_job is None else str(self.one_job).lower(),
            "repository-id": self.repository_id,
            "regions": ",".join(self.regions),
            "workflow": self.workflow,
        }
        share = self.share
        shared = (str(share.seats), share.scope, _time(share.open_until)) if share else ()
        return {
            "schema": SHARED_SCHEMA if share else SCHEMA,
            "repository": self.repository,
            "run": str(self.run),
            "label": self.label,
            "runner": self.runner,
            "expires": _time(self.expires),
            **dict(zip(SHARED_FIELDS, shared, strict=False)),
            **{name: value for name, value in optional.items() if value},
        }


def stored_regions(places: Iterable[Place]) -> tuple[str, ...]:
    names = (p.name if p.backend == _BARE_REGIONS else f"{p.backend}:{p.name}" for p in places)
    return tuple(sorted(names))


def read_lease(fields: Mapping[str, str]) -> Lease | None:
    """Returns None for fields that are damaged or of another schema.

    Such a machine is left alone.
    """
    try:
        schema = fields["schema"]
        if schema not in _SCHEMAS or not re.fullmatch(REPOSITORY, fields["repository"]):
            return None
        regions = fields.get("regions", "")
        return Lease(
            repository=fields["repository"],
            run=_read_run(fields["run"]),
            label=fields["label"],
            runner=fields["runner"],
            expires=_read_time(fields["expires"]),
            share=_read_share(fields) if schema == SHARED_SCHEMA else None,
            hold_s=int(fields.get(HOLD_FIELD, 0)),
            held_since=_read_time(fields["held-since"]) if "held-since" in fields else None,
            one_job={"true": True, "false": False}.get(fields.get("one-job", "")),
            repository_id=fields.get("repository-id", ""),
            regions=tuple(regions.split(",")) if _REGIONS.fullmatch(regions) else (),
            workflow=fields.get("workflow", ""),
        )
    except (KeyError, ValueError, OverflowError):
        return None


def why_unreadable(fields: Mapping[str, str]) -> str:
    """Returns why read_lease refused these fields."""
    if not fields:
        return "it has no lease"
    schema = fields.get("schema", "")
    if schema.isdecimal() and schema not in _SCHEMAS:
        return f"its lease has schema {schema}, which needs a newer provisioner"
    return "its lease is damaged and cannot be read"


def _time(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _read_time(text: str) -> datetime:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)


def _read_share(fields: Mapping[str, str]) -> Share:
    seats, scope, open_until = (fields[name] for name in SHARED_FIELDS)
    return Share(seats=int(seats), scope=scope, open_until=_read_time(open_until))


def _read_run(text: str) -> Run:
    if text == MANUAL:
        return Run()
    if match := _RUN.fullmatch(text):
        return Run(match[1], int(match[2]))
    raise ValueError(text)
