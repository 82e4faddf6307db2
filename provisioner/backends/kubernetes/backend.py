"""The back end for a Kubernetes cluster, which needs nothing installed in it."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TypeVar

from provisioner.backends.kind import Wiring
from provisioner.backends.kubernetes import checks, marks, obstacles
from provisioner.backends.kubernetes.exec_transport import ExecTransport
from provisioner.backends.kubernetes.job import (
    MARGIN_S,
    Demand,
    is_placed_by_the_user,
    job_for,
)
from provisioner.backends.kubernetes.kubectl import Kubectl
from provisioner.backends.kubernetes.machines import read_machines
from provisioner.backends.kubernetes.namespace import Namespace
from provisioner.backends.kubernetes.obstacles import Obstacle
from provisioner.backends.kubernetes.offers import offers_of
from provisioner.backends.kubernetes.overlay import CONTAINER
from provisioner.backends.kubernetes.source import Json, KubernetesSource, context_and_namespace
from provisioner.backends.kubernetes.termination import end_jobs
from provisioner.backends.kubernetes.waiting import NewJob
from provisioner.backends.remote.work import WorkingRemote
from provisioner.errors import (
    Denied,
    Forbidden,
    InputError,
    NoAnswer,
    ProvisionerError,
    Rejected,
    Transient,
)
from provisioner.model import (
    Alike,
    Check,
    CheckStatus,
    EndingReason,
    Machine,
    Market,
    Offer,
    Payload,
    Place,
    Refusal,
    State,
    TerminationFailure,
)
from provisioner.model.lease import Lease, Run
from provisioner.model.remote import Allocation, CommandProgress, Handover

T = TypeVar("T")
PodOffer = Offer[KubernetesSource]

# Most of these looks cost nothing, since the namespace is listed only once a second.
_PAUSE_S = 0.25
_ADAPTED = {
    Demand.NO_ROOT: "does not allow root, so the pod runs as user 1001",
    Demand.LIMITS: "demands limits, so the pod is held to the CPUs and memory that it asks for",
}
_SAMPLE_LEASE = Lease(
    repository="owner/name",
    run=Run(),
    label="gpu",
    runner="provisioner-dry-run",
    expires=datetime.fromtimestamp(0, timezone.utc),
)


class KubernetesBackend(WorkingRemote[KubernetesSource]):
    scripts = (Path(__file__).with_name("pod.sh"),)

    def __init__(self, kubectl: Kubectl, wiring: Wiring) -> None:
        super().__init__(ExecTransport(kubectl), wiring)
        self._kubectl = kubectl
        self._namespaces: dict[Place, Namespace] = {}
        self._demands: dict[Place, frozenset[Demand]] = {}
        self._new: dict[str, NewJob] = {}  # These have not been given their work yet.
        self._pods: dict[str, str] = {}  # This has the name of each machine's pod.

    def validate(self, source: KubernetesSource, script: str) -> None:
        self._kubectl.command_for(source.place)
        if source.setup.packages:
            self._log.warn("'packages' does not apply to a pod. Install them in 'k8s-image'.")

    def offers(self, source: KubernetesSource) -> Sequence[PodOffer]:
        """Returns an offer for each request that would do. The cluster first judges its Job."""
        offers = offers_of(source, [])
        try:
            self._try(offers[0])
        except Forbidden:  # A namespace that is misspelled is denied too.
            raise
        except (Denied, Transient):  # The launch asks again, and says what is wrong.
            return offers
        return offers_of(source, self._nodes(source.place) or []) if source.gpu else offers

    def reserve(self, offer: PodOffer, lease: Lease, *, for_command: bool) -> Machine | Refusal:
        place, now = offer.place, self._clock.now()
        namespace, demands = self._in(place), self._demands.get(place, frozenset())
        try:
            namespace.create(job_for(offer, lease, demands, for_command=for_command, now=now))
        except Denied as error:
            self._log.warn(str(error))
            return Refusal(
                reason=error.cause,
                remedy=error.remedy,
                permanent=True,
                rules_out=Alike(offer),
                of_credentials=True,
            )
        except Rejected as error:
            if error.code != "AlreadyExists":  # If it does, an earlier try of ours has made it.
                return self._refusal(offer, obstacles.of_creation(error.detail), demands)
        machine_id = f"{place}/{lease.runner}"
        self._new[machine_id] = NewJob(
            namespace=namespace,
            name=lease.runner,
            source=offer.source,
            demands=demands,
            made_at=now,
        )
        return Machine(
            id=machine_id,
            handle=lease.runner,
            place=place,
            state=State.PENDING,
            lease=lease,
            machine_type=offer.machine_type,
            market=Market.OWN,
            zone=place.name,
            launched_at=now,
            holds_results=for_command,
        )

    def allocation(self, machine: Machine, offer: PodOffer) -> Allocation | Refusal:
        job = self._new_job(machine)
        try:
            if (obstacle := job.obstacle(self._clock.now())) is None:
                return self._enter(machine, job)
        except (Transient, Rejected) as error:
            obstacle = Obstacle(
                error.cause.rstrip("."), "Check the cluster's API server and nodes."
            )
        if (
            obstacle.is_permanent
            or obstacle.has_ended
            or self._instead(offer, obstacle, job.demands)
        ):
            return self._refusal(offer, obstacle, job.demands)
        return Allocation(
            waiting=obstacle.cause,
            remedy=obstacle.remedy,
            granted=bool(job.node),
            longest_pause_s=_PAUSE_S,
        )

    def hand_over(self, machine: Machine, handover: Handover) -> Machine:
        """The Job gets the runner's name first, so that no runner exists that its lease hides."""
        job = self._new_job(machine)
        waited_s = int(self._clock.now() - job.made_at)
        notes = {marks.LEASE: marks.encode(handover.lease), marks.POD: job.pod_name}
        deadline_s = waited_s + job.source.limits.lifetime_s + MARGIN_S
        changes = {
            "metadata": {"annotations": notes},
            "spec": {"activeDeadlineSeconds": deadline_s},
        }
        try:
            self._again(partial(job.namespace.patch, machine.handle, changes))
        except Rejected as error:
            raise NoAnswer(
                f"The Job of {machine} could not be given its lease ({error})."
            ) from None
        self._new.pop(machine.id, None)
        return super().hand_over(machine, handover)

    def hold(self, machine: Machine) -> None:
        assert machine.lease is not None
        changes = {"metadata": {"annotations": {marks.LEASE: marks.encode(machine.lease)}}}
        self._again(partial(self._in(machine.place).patch, machine.handle, changes))
        super().hold(machine)

    def follow(self, machine: Machine, offset: int) -> CommandProgress:
        try:
            progress = super().follow(machine, offset)
        except NoAnswer:
            if (found := self._look_up(machine)).state is not State.STOPPED:
                raise
            progress = CommandProgress(output=b"", status=None, gone=True)
        else:
            if progress.ending is not EndingReason.ASKED or progress.status is None:
                return progress
            found = self._look_up(machine)
        return replace(progress, ending=found.ending or progress.ending, detail=found.state_reason)

    def halt(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        def halt_one(machine: Machine) -> None:
            self._call(self._address(machine), "halt", attempts=1)

        failures = []
        for machine in machines:
            try:
                self._if_running(machine, partial(halt_one, machine), None)
            except ProvisionerError as error:
                failures.append(TerminationFailure(machine, str(error)))
        return failures

    def pull(self, machine: Machine, folder: Path) -> list[str]:
        return self._if_running(machine, partial(super().pull, machine, folder), [])

    def diagnostics(self, machine: Machine) -> str:
        if machine.holds_results:
            return self._if_running(machine, partial(super().diagnostics, machine), "")
        with suppress(Rejected):  # The pod has not begun, or has gone.
            if pod := self._pods.get(machine.id):
                return self._in(machine.place).log_of(pod, CONTAINER)
        return ""

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        namespace = self._in(place)
        known = {key for key in list(self._pods) if key.rpartition("/")[0] == place.name}
        # A pod can outlive its Job, so both are listed.
        jobs, pods = (self._again(partial(namespace.listed, kind)) for kind in ("jobs", "pods"))
        if not (jobs or pods):
            self._again(namespace.check_it_exists)
        found = read_machines(jobs, pods, place)
        for gone in known - {machine.id for machine in found}:
            self._pods.pop(gone, None)
        self._pods |= {machine.id: pod for machine, pod in found.items() if pod}
        return [m for m in found if not run or (m.lease and m.lease.run.id == run.id)]

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        here = any(name.startswith(f"{place}/") for name in ids)
        return [machine for machine in self.find(place) if machine.id in ids] if here else []

    def terminate(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        try:
            left = end_jobs(self._in(machines[0].place), [m.handle for m in machines], self._clock)
        except ProvisionerError as error:
            return [TerminationFailure(machine, str(error)) for machine in machines]
        for machine in machines:
            self._new.pop(machine.id, None)
            self._pods.pop(machine.id, None)
        return [TerminationFailure(m, left[m.handle]) for m in machines if m.handle in left]

    def removal_command(self, machine: Machine) -> str:
        context, namespace = context_and_namespace(machine.place)
        words = ["kubectl", *([f"--context={context}"] if context else []), "-n", namespace]
        return shlex.join(
            [*words, "delete", "jobs,pods", "-l", f"{marks.NAME_LABEL}={machine.handle}"]
        )

    def check(
        self, place: Place, wanted: Mapping[KubernetesSource, int] | None, sample: Payload
    ) -> list[Check]:
        found, sources = [], list(wanted or {})
        try:
            self.find(place)
            found.append(Check("access", CheckStatus.OK, "stop and reap can find its leases"))
            has_queue = any(source.queue for source in sources)
            found.append(checks.check_grants(self._in(place), has_queue=has_queue))
            nodes = self._nodes(place) if any(source.gpu for source in sources) else None
            for offer in (o for source in sources for o in offers_of(source, nodes or [])):
                found.append(self._check_job(offer))
                if gpu := offer.source.gpu:
                    found.append(checks.check_nodes(nodes, offer.source, gpu))
        except ProvisionerError as error:
            found.append(Check.failed("Job" if len(found) > 1 else "access", error))
        return [replace(check, name=f"{place}: {check.name}") for check in dict.fromkeys(found)]

    def _check_job(self, offer: PodOffer) -> Check:
        if offer.source.queue:
            with suppress(Forbidden):
                if isinstance(self._in(offer.place).glance("workloads").found, Rejected):
                    return Check(
                        "Job", CheckStatus.FAILED, "the cluster has no Kueue", "Remove 'k8s-queue'."
                    )
        if "PodSecurity" not in self._try(offer):
            return Check("Job", CheckStatus.OK, "the cluster would accept it")
        if "PodSecurity" not in (warning := self._try(offer, Demand.NO_ROOT)):
            return Check("Job", CheckStatus.OK, "it runs as user 1001 if Pod Security forbids root")
        detail = " ".join(warning.removeprefix("Warning: ").split())
        return Check("Job", CheckStatus.WARNING, detail, "Remove that from 'k8s-pod'.")

    def _try(self, offer: PodOffer, *demands: Demand) -> str:
        """Has the cluster judge the Job without making it, and returns its warnings."""
        job = job_for(offer, _SAMPLE_LEASE, demands, for_command=False, now=0)
        try:
            return self._in(offer.place).create(job, dry_run=True)
        except Rejected as error:
            if error.code == "Forbidden" or "admission" in error.detail.lower():
                return ""  # A quota or a policy may let a real Job in, whose refusal is explained.
            said = re.sub(
                r".*(strict decoding error|is invalid): |spec\.template\.", "", error.detail
            )
            raise InputError(
                f"The cluster refuses the pod for {offer.place}: {said}.", "Correct 'k8s-pod'."
            ) from None

    def _nodes(self, place: Place) -> list[Json] | None:
        try:
            return self._in(place).nodes()
        except ProvisionerError:  # The Role does not allow this, and most labels are known anyway.
            return None

    def _new_job(self, machine: Machine) -> NewJob:
        if job := self._new.get(machine.id):
            return job
        raise ProvisionerError(f"{machine} has been ended.")

    def _enter(self, machine: Machine, job: NewJob) -> Allocation:
        self._pods[machine.id] = job.pod_name
        processor, *tools = self._text(self._address(machine), "allocation", attempts=1).split()
        return Allocation(processor=processor, node=job.node, can_download="curl" in tools)

    def _instead(
        self, offer: PodOffer, obstacle: Obstacle, demands: frozenset[Demand]
    ) -> PodOffer | None:
        """Returns the offer to try at once, if another pod would get past the obstacle."""
        source = offer.source
        if obstacle.demand and obstacle.demand not in demands:
            self._demands[offer.place] = self._demands.get(offer.place, demands) | {obstacle.demand}
            return offer
        # Many clusters label no GPU. Such a node is a last resort, whose cards the gate checks.
        if obstacle.lacks_the_model and not (
            source.takes_unlabelled or is_placed_by_the_user(source)
        ):
            return replace(offer, source=replace(source, takes_unlabelled=True))
        return None

    def _refusal(self, offer: PodOffer, obstacle: Obstacle, demands: frozenset[Demand]) -> Refusal:
        instead, cause = self._instead(offer, obstacle, demands), obstacle.cause.rstrip(".")
        reason = f"{cause[0].upper()}{cause[1:]}."
        if instead and obstacle.demand:
            self._log.info(f"{offer.place} {_ADAPTED[obstacle.demand]}.")
        elif obstacle.is_permanent:  # A fallback must not hide a mistake.
            self._log.warn(f"{offer}: {reason} {obstacle.remedy}")
        return Refusal(
            reason=reason,
            remedy=obstacle.remedy,
            permanent=obstacle.is_permanent,
            rules_out=Alike.only(offer),
            instead=instead,
        )

    def _if_running(self, machine: Machine, work: Callable[[], T], otherwise: T) -> T:
        """A pod can be entered only while it runs, and its files go when it ends."""
        try:
            if machine.id in self._pods:
                return work()
        except NoAnswer:
            if self._look_up(machine).state is State.RUNNING:
                raise
        return otherwise

    def _look_up(self, machine: Machine) -> Machine:
        gone = replace(
            machine, state=State.STOPPED, ending=EndingReason.ASKED, state_reason="it was deleted"
        )
        return next(iter(self.find_ids(machine.place, [machine.id])), gone)

    def _address(self, machine: Machine) -> Place:
        return replace(
            machine.place, name=f"{machine.place}/{self._pods.get(machine.id, machine.handle)}"
        )

    def _in(self, place: Place) -> Namespace:
        return self._namespaces.setdefault(place, Namespace(self._kubectl, place, self._clock))
