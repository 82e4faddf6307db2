"""The keys of Kubernetes, how an entry with those is read, and what it can do."""

from provisioner.backends.common_keys import read_common
from provisioner.backends.interface import Backend
from provisioner.backends.key import Duration, Text, Texts, keys_in
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.kubernetes.login import read_login
from provisioner.backends.kubernetes.overlay import PodOverlay
from provisioner.backends.kubernetes.source import KubernetesSource
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.model.defaults import FOR_A_POD
from provisioner.model.machines import KUBERNETES
from provisioner.runtime.text.fields import Fields, Form

_CONTEXT = r"\w[\w.@:/+=-]{0,250}"
_NAME = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PLACE = f"(?:{_CONTEXT}/)?{_NAME}"

_NAMESPACES = Texts(
    "k8s-namespace",
    "The namespace in which the pod runs.",
    "ci",
    Form(f"(?a){_PLACE}", "a namespace in lower case, such as ci, or CONTEXT/NAMESPACE"),
    never_empty=True,
)
_IMAGE = Text(
    "k8s-image",
    "The image in which the job runs.",
    "nvidia/cuda:12.8.1-devel-ubuntu24.04",
    Form(
        r"(?a)(docker://)?[A-Za-z0-9][\w.:/@-]{0,399}",
        "an image such as nvidia/cuda:12.8.1-devel-ubuntu24.04",
    ),
    never_empty=True,
)
_CONTEXTS = Texts(
    "k8s-context",
    "Contexts of the kubeconfig, tried in order. Default: the current one.",
    "gpu-cluster",
    Form(f"(?a){_CONTEXT}", "a name that 'kubectl config get-contexts' shows"),
    never_empty=True,
)
_QUEUE = Text(
    "k8s-queue",
    "Kueue's LocalQueue.",
    "ci-queue",
    Form("[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?", "the name of a LocalQueue, in lower case"),
    never_empty=True,
)
_QUEUE_WAIT = Duration("k8s-queue-wait", "How long a pod may wait for a node.", "30m")
_POD = PodOverlay(
    "k8s-pod", "A pod spec that is laid over ours.", {"imagePullSecrets": [{"name": "registry"}]}
)
_KEYS = keys_in(globals())


def _places(fields: Fields, default_places: DefaultPlaces) -> list[Place]:
    if not (namespaces := _NAMESPACES.read(fields)):
        raise fields.error(_NAMESPACES.name, "is missing", f"Give {_NAMESPACES.form.described}")
    names = (
        namespace if "/" in namespace or not context else f"{context}/{namespace}"
        for context in _CONTEXTS.read(fields) or [""]
        for namespace in namespaces
    )
    return [Place(KUBERNETES, name) for name in dict.fromkeys(names)]


def _sources(fields: Fields, default_places: DefaultPlaces) -> list[Source]:
    places = _places(fields, default_places)
    if not (image := _IMAGE.read(fields)):
        raise fields.error(_IMAGE.name, "is missing", f"Give {_IMAGE.form.described}")
    return [
        KubernetesSource(
            place=place,
            **read_common(fields, FOR_A_POD),
            image=image.removeprefix("docker://"),
            queue=_QUEUE.read(fields),
            queue_wait_s=_QUEUE_WAIT.read(fields) or FOR_A_POD.queue_wait_s,
            overlay_text=_POD.read(fields),
        )
        for place in places
    ]


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.kubernetes.backend import KubernetesBackend
    from provisioner.backends.kubernetes.kubectl import Kubectl

    settings = wiring.settings.logins[KUBERNETES]
    for secret in settings.secrets:
        wiring.log.hide(secret)
    kubectl = Kubectl(settings)
    wiring.cleanup.callback(kubectl.close)
    return KubernetesBackend(kubectl, wiring)


KIND = BackendKind(
    name=KUBERNETES,
    title="Kubernetes",
    open=_open,
    has_queue=True,
    runs_commands=True,
    listing_lags=False,
    needs_pacing=False,
    lease_is_public=True,
    is_billed=False,
    user_setting="securityContext.runAsUser in 'k8s-pod'",
    fork_risk="run in {}, inside your cluster's network and on a node that others share",
    read_login=read_login,
    inputs=("kubeconfig",),
    secret_inputs=("kubeconfig",),
    may_be_logged_in=True,
    keys=_KEYS,
    launch_keys=(_NAMESPACES, _IMAGE),
    read_sources=_sources,
    place_key=_NAMESPACES,
    zone_key=_CONTEXTS,
    read_places=_places,
    id_pattern=rf"({_PLACE})/provisioner-[0-9a-z-]{{1,51}}",
)
