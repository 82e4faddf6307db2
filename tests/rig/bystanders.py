"""Machines and runners that no clean-up of ours may touch."""

from provisioner.sandbox.github_state import Run
from tests.rig.steps import SCOPE, entry, leftovers


def add_bystanders(steps, sandbox):
    """Adds what must survive, under the same label as what must go. Returns the ids and names."""
    lasting = entry(max_lifetime="365d")
    steps.started(lasting, env={"GITHUB_RUN_ID": "7"})
    steps.started(lasting, env={"GITHUB_RUN_ID": "8", "GITHUB_REPOSITORY": "else/where"})
    sandbox.github.runs |= {7: Run(), 8: Run(repository="else/where", status="completed")}
    steps.started(lasting, env={"GITHUB_RUN_ID": "7"})
    unleased = sandbox.ec2.instances[-1]
    sandbox.ec2.moto().delete_tags(
        [unleased.id], {key: None for key in unleased.tags if ":" in key}
    )
    sandbox.github.add_runner("a-teams-own", SCOPE, ["gpu"])
    return leftovers(sandbox)
