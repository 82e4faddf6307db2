"""How k8s-pod is read, and what it can and cannot change."""

import json

import pytest

from provisioner.backends.kubernetes import marks
from provisioner.backends.kubernetes.job import Demand, job_for
from provisioner.backends.kubernetes.offers import offers_of
from provisioner.errors import InputError
from provisioner.inputs.order import read_order
from provisioner.model.lease import Run, read_lease
from provisioner.runtime.text.fields import Fields
from tests.test_stored_formats import GCE_METADATA

ENTRY = "runs-on: gpu\ngpu: L4\nk8s-namespace: ci\nk8s-image: cuda\n"
LEASE = read_lease(json.loads(GCE_METADATA))


def sources(text):
    return read_order(Fields("Input", {"runs-on-list": text}), Run(), {}, print).requests[0].sources


def job(overlay, *demands):
    [offer] = offers_of(*sources(f"{ENTRY}k8s-pod: {overlay}"), [])
    return job_for(offer, LEASE, demands, for_command=False, now=0)


def test_values_have_the_types_that_the_api_wants():
    spec = job(
        """
      hostIPC: true
      nodeSelector: {pool: 1, gpu: true}
      securityContext: {runAsUser: 1234}
      volumes: [{name: key, secret: {secretName: key, defaultMode: 0400}}]
      containers:
        - name: anything
          env: [{name: JOBS, value: 8}, {name: DEBUG, value: no}]
          resources: {requests: {cpu: 0.5}, limits: {memory: 4Gi}}
    """,
        Demand.NO_ROOT,
    )["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert (spec["hostIPC"], spec["nodeSelector"]) == (True, {"pool": "1", "gpu": "true"})
    assert (spec["securityContext"]["runAsUser"], spec["securityContext"]["runAsNonRoot"]) == (
        1234,
        True,
    )
    assert spec["volumes"][-1]["secret"]["defaultMode"] == 0o400
    assert [each["value"] for each in container["env"]] == ["8", "no"]
    assert container["resources"] == {
        "requests": {"cpu": "0.5"},
        "limits": {"memory": "4Gi", "nvidia.com/gpu": "1"},
    }


def test_a_volume_of_the_users_takes_the_place_of_ours():
    overlay = "{volumes: [{name: provisioner, ephemeral: {x: y}}], tolerations: [{key: spot}]}"
    spec = job(overlay)["spec"]["template"]["spec"]
    assert spec["volumes"] == [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "provisioner", "ephemeral": {"x": "y"}},
    ]
    assert [each["key"] for each in spec["tolerations"]] == ["nvidia.com/gpu", "spot"]


@pytest.mark.parametrize(
    "overlay",
    [
        "{activeDeadlineSeconds: null, restartPolicy: null, containers: null}",
        "{metadata: {labels: null, annotations: {team: ml}}, spec: null}",
        "{apiVersion: v1, kind: Pod, metadata: {name: mine}, spec: {containers: []}}",
    ],
)
def test_the_lease_and_the_deadlines_stay(overlay):
    made, plain = job(overlay), job("none")
    pod = made["spec"]["template"]
    assert read_lease(marks.lease_fields(pod)) == read_lease(marks.lease_fields(made)) == LEASE
    assert (pod["spec"], pod["metadata"]["labels"]) == (
        plain["spec"]["template"]["spec"],
        plain["spec"]["template"]["metadata"]["labels"],
    )


@pytest.mark.parametrize(
    ("overlay", "said"),
    [
        ("{activeDeadlineSeconds: 999999}", "Use 'max-lifetime'"),
        ("{spec: {restartPolicy: OnFailure}}", "a pod runs once"),
        ("{metadata: {labels: {provisioner: x}}}", "a part of the lease"),
        ("{metadata: {annotations: {provisioner/lease: ''}}}", "a part of the lease"),
        ("{metadata: {finalizers: [a]}}", "only labels and annotations"),
        ("{metadata: {}, volumes: []}", "Move it into 'spec'"),
        ("{containers: [{command: [sleep, inf]}]}", "Use 'pre-runner-script'"),
        ("{containers: [{image: other}]}", "Use 'k8s-image'"),
        ("{containers: [{}, {name: db, image: postgres}]}", "in initContainers"),
        ("{containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]}", "as 'gpu' does"),
        ("{containers: [x]}", "not a mapping"),
        ("{affinity: [x]}", "not a mapping"),
        ("[a, b]", "not a mapping"),
    ],
)
def test_what_would_outlive_the_job_or_hide_it_is_refused(overlay, said):
    with pytest.raises(InputError, match=f"'k8s-pod' .*{said}"):
        job(overlay)


def test_each_context_is_a_place_and_forks_are_refused():
    arn = "arn:aws:eks:us-east-1:123456789012:cluster/gpu"
    assert [str(s.place) for s in sources(f"{ENTRY}k8s-context: [{arn}, lab]")] == [
        f"{arn}/ci",
        "lab/ci",
    ]
    with pytest.raises(InputError, match="inside your cluster's network"):
        sources(f"{ENTRY}allow-forks: true")
    with pytest.raises(InputError, match="'k8s-image' is missing"):
        sources("k8s-namespace: ci")
