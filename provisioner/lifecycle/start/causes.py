"""What follows from the way in which a machine failed to become a runner."""

from provisioner.boot.console import Console
from provisioner.model import Alike, EndingReason, Machine, Market, Offer, Refusal, State

_NEEDS_A_ROUTE = (
    "Give the machines a route to GitHub: a NAT gateway, or an internet gateway and a public "
    "address (on EC2, the key 'aws-public-ip'). Their firewall must let HTTPS out."
)
_BY_FAILED_STEP = {
    "gpu": "Check that the image's driver works on these GPUs, and that any 'gpu' names them.",
    "size": "Lower 'min-cpus' or 'min-memory', or list a larger host.",
    "pre-runner-script": "Correct 'pre-runner-script'. Its last output is in the consoles above.",
    "packages": "Check the names in 'packages', and that the machines reach a package mirror.",
    "user": "Check that the image, or 'pre-runner-script', makes the user who runs the jobs.",
    "docker": "Repair the image's Docker daemon. Its complaint is in the consoles above.",
    "guard": "Let the job's user write the runner's folder and its .env file.",
    "download": "Check that the machines can download from GitHub, or put the runner in the image.",
    "service": "Check that the image has systemd. The runner's complaint is in the consoles.",
    "runner": "Check that GitHub still accepts this runner's version, and that it can be reached.",
}
_UNKNOWN_CAUSE = (
    "Check the consoles above. The image must run user data, the subnet needs a route to GitHub, "
    "and a slow boot needs a longer 'boot-timeout'."
)


def advice_for(machine: Machine, ending: EndingReason | None, console: Console | None) -> str:
    if console and console.failed_step in _BY_FAILED_STEP:
        advice = _BY_FAILED_STEP[console.failed_step]
        if console.was_too_slow:
            return f"{advice} If that step is only slow, raise 'boot-timeout'."
        return advice
    if machine.state not in (State.STOPPED, State.ENDED):
        return _UNKNOWN_CAUSE
    return {
        EndingReason.FAULT: "The provider had a fault of its own. Run again, or add a 'fallback'.",
        EndingReason.ASKED: "Something else ended them. Look for another stop or a clean-up tool.",
        EndingReason.DEADLINE: "Give the machines a 'max-lifetime' that is longer than their boot.",
        EndingReason.POWERED_OFF: "They powered themselves off. Check the image and your script.",
        None: _UNKNOWN_CAUSE,
    }.get(ending, _UNKNOWN_CAUSE)


def reclaimed_again(offer: Offer) -> Refusal:
    """Rules out an offer whose machines were taken back twice, since it is as good as sold out."""
    remedy = "Add a 'fallback' whose machines are not preempted."
    if offer.market is Market.SPOT:
        remedy = "Allow on-demand machines as well as spot, or list more types or a 'fallback'."
    return Refusal(
        reason="The provider took its machines back before they had a job.",
        remedy=offer.source.in_users_words(remedy),
        permanent=False,
        rules_out=Alike.only(offer),
    )


def no_route(offer: Offer) -> Refusal | None:
    """Rules out the offers whose machines would be cut off in the same way."""
    way_out = offer.source.way_out(offer)
    if way_out is None:
        return None
    return Refusal(
        reason="A machine in this network could not reach GitHub.",
        remedy=_NEEDS_A_ROUTE,
        permanent=True,
        rules_out=lambda other: other.source.way_out(other) == way_out,
    )
