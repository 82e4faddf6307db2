"""The errors with which start gives up: what was tried, why it was refused, and what to do next."""

from collections.abc import Mapping, Sequence

from provisioner.errors import InputError, NoOffers, ProvisionerError
from provisioner.lifecycle.fleet.refusal_table import refusal_table
from provisioner.lifecycle.start.slot import Slot
from provisioner.model import Machine, Offer, Refusal, Request
from provisioner.model.lease import is_made_up
from provisioner.runtime.clock import format_duration


def about_entry(request: Request, error: ProvisionerError) -> InputError:
    # A label that we made up would not help the user to find the entry.
    named = "" if is_made_up(request.label) else f"The entry for {request.label!r}: "
    return InputError(named + error.cause, error.remedy)


def may_succeed_later(refused: Mapping[Offer, Refusal], lacks: Sequence[NoOffers]) -> bool:
    return not all(r.permanent for r in refused.values()) or not all(n.permanent for n in lacks)


def no_machine_message(
    slot: Slot,
    refused: Mapping[Offer, Refusal],
    lacks: Sequence[NoOffers],
    runners: int,
    holders: Sequence[Machine] = (),
) -> str:
    """Returns the error for a runner that no offer could supply.

    Runners is how many the start wants of this entry. The holders are machines that did not finish
    shutting down while start waited for their quota.
    """
    request = slot.request
    can_pass = may_succeed_later(refused, lacks)
    waited = f" within {format_duration(request.wait_s)}" if request.wait_s and can_pass else ""
    # What the user must change comes before what may go away by itself.
    ordered = sorted(refused.values(), key=lambda r: (not (r.permanent or r.vcpus), r.vcpus))
    steps: dict[str, str] = {}
    for refusal in ordered:
        need = f" This entry needs {refusal.vcpus * runners} vCPUs, besides any in use."
        steps.setdefault(refusal.remedy, refusal.remedy + (need if refusal.vcpus else ""))
    advice = [*steps.values(), *dict.fromkeys(lack.remedy for lack in lacks)]
    if holders:
        names = ", ".join(machine.id for machine in holders)
        advice.insert(0, f"Run again once {names} has shut down and no longer holds the quota.")
    if can_pass:
        advice.append(f"Wait for capacity, with {'a longer ' if waited else ''}'capacity-wait'.")
    return "\n".join(
        [
            f"No machine could be started for {request.name!r}{waited}.",
            *(f"  {story}" for _, story in slot.bad),
            *(f"  {line}" for line in refusal_table(refused).splitlines()),
            *(f"  {lack.reason}" for lack in lacks),
            *(f"{'Or' if number else 'Next'}: {step}" for number, step in enumerate(advice)),
        ]
    )


def bad_machines_message(slot: Slot) -> str:
    stories = [story for _, story in slot.bad]
    head = f"{len(stories)} machines in a row did not become a runner for {slot.request.name!r}."
    return "\n".join([head, *(f"  {story}" for story in stories), *dict.fromkeys(slot.advice)])
