"""Each back end, as the tests that hold for all of them see it."""

from collections.abc import Callable
from dataclasses import dataclass

from provisioner.backends import KINDS
from provisioner.sandbox.service import Service, lose_reply, lose_request
from tests.backends.nimbus import service
from tests.rig.steps import entry, google, leftovers

NAMES = tuple(KINDS)


@dataclass
class Ground:
    entry: dict  # It must be able to supply two machines.
    service: Service  # Its calls can be seen and spoiled here.
    launching: str
    listing: str
    machines: Callable[[], int]  # This counts those that use a GPU or wait for one.
    leftovers: Callable[[], list]
    is_tapped: bool = False  # A shim before ssh or kubectl reports each call, and then its reply.
    repeats_safely: bool = True  # A launch whose reply was lost can be sent again.
    regions: str = ""  # Its leases name these.

    def has_a_reply_of_its_own(self, operation):
        calls = ("reserve", "allocation", "relabel", "hand_over", "list", "end")
        return self.is_tapped and operation in calls

    def holdings(self):
        """Returns the leftovers that name a lease or a machine, without passing processes."""
        return [item for item in self.leftovers() if " " not in item or "/hold.sh " in item]

    def spoil(self, operation, *, after_effect, times=1):
        """Loses the request, or only its reply."""
        if after_effect and self.has_a_reply_of_its_own(operation):
            self.service.fault(f"{operation}:done", lose_request, times=times)
        else:
            self.service.fault(operation, lose_reply if after_effect else lose_request, times=times)


def ground(name, request):
    sandbox = request.getfixturevalue("sandbox")
    if name == "ec2":
        return Ground(
            entry(),
            sandbox.ec2,
            "RunInstances",
            "DescribeInstances",
            lambda: len(sandbox.ec2.running),
            lambda: leftovers(sandbox),
            regions="us-east-1",
        )
    if name == "nimbus":
        cloud, steps = service.Nimbus(sandbox), request.getfixturevalue("steps")
        request.addfinalizer(cloud.close)
        steps.inputs["nimbus-token"], steps.env["NIMBUS_URL"] = service.TOKEN, cloud.url
        return Ground(
            {"runs-on": "gpu", "nimbus-type": "gpu-1"},
            cloud,
            "create",
            "list",
            lambda: len(cloud.running),
            lambda: leftovers(sandbox) + [str(server.shown["id"]) for server in cloud.running],
            repeats_safely=False,
            regions="nimbus:no-oslo1",
        )
    if name == "gce":
        return Ground(
            google(),
            sandbox.gce,
            "insert",
            "list",
            lambda: len(sandbox.gce.existing),
            lambda: leftovers(sandbox),
        )
    if name == "kubernetes":
        pods = request.getfixturevalue("pods")
        pods.add_node({}, gpus=0)
        return Ground(
            pods.entry,
            pods.tap,
            "reserve",
            "list",
            lambda: len({*pods.names("jobs"), *(c.name[:-6] for c in pods.running)}),
            lambda: leftovers(sandbox) + pods.leftovers(),
            is_tapped=True,
        )
    site = request.getfixturevalue("site")
    if name == "slurm":
        site.cluster.start_slurm()
    return Ground(
        {"runs-on": "gpu"}
        | ({"slurm-host": "login"} if name == "slurm" else {"ssh-host": "one, two"}),
        site.tap,
        "reserve",
        "list",
        lambda: (
            len(site.cluster.jobs()) or len(list(site.home.glob(".provisioner/leases/host-*/p*")))
        ),
        lambda: leftovers(sandbox) + site.leftovers(),
        is_tapped=True,
    )
