"""What an entry asks of a Kubernetes cluster."""

import json
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from provisioner.model import Place, Source
from provisioner.model.gpu import AnyGpu, Gpu

Json = dict[str, Any]  # This is an object of the API, or a part of one.

RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}


def context_and_namespace(place: Place) -> tuple[str, str]:
    """A place is named NAMESPACE or CONTEXT/NAMESPACE. A context can have slashes of its own."""
    context, _, namespace = place.name.rpartition("/")
    return context, namespace


@dataclass(frozen=True, kw_only=True)
class KubernetesSource(Source):
    image: str
    queue: str | None = None
    # This is 'k8s-pod' as JSON, so that the source can be hashed.
    overlay_text: str = field(default="{}", repr=False)
    # The rest are set in an offer's source, which stays the same offer whatever they are.
    node_labels: tuple[Json, ...] = field(default=(), compare=False, repr=False)
    takes_unlabelled: bool = field(default=False, compare=False)

    @property
    def overlay(self) -> Json:
        overlay: Json = json.loads(self.overlay_text)
        return overlay

    @property
    def gpu_groups(self) -> list[list[Gpu]]:
        """Groups the choices that one pod can accept, since a pod has only one request."""
        choices = self.gpu.choices if self.gpu else ()
        return [list(group) for _, group in groupby(choices, lambda g: (g.is_amds, g.count))]

    @property
    def is_a_container(self) -> bool:
        return True

    @property
    def is_checked_first(self) -> bool:
        return True  # Only the cluster knows its namespaces, and what a pod may have.

    @property
    def longest_queueing_s(self) -> int:
        return (self.queue_wait_s + self.limits.boot_s) * (len(self.gpu_groups) or 1)

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        """Without 'gpu', a pod has cards only if 'k8s-pod' asks for them."""
        spec = self.overlay.get("spec", {})
        asked = json.dumps([job.get("resources") for job in spec.get("containers", [])])
        return (
            AnyGpu()
            if any(word in asked for word in ("nvidia.com/", "amd.com/", "claims"))
            else None
        )
