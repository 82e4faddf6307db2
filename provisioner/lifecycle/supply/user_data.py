"""Makes a boot script fit the room that its back end gives it, or puts it in the store."""

import base64
import hashlib
from collections.abc import Callable, Sequence

from provisioner.boot.extras import extras_of, parts_that_may_give_way
from provisioner.boot.render import Enrolment, boot_script, digest_of, fetching_script
from provisioner.errors import InputError, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.mailboxes import refuse_without_a_store
from provisioner.lifecycle.supply.offers import about_entry
from provisioner.model import Offer, Request
from provisioner.model.lease import Lease
from provisioner.model.store import key_of

# A runner's key has 1,152 random bytes. The rest is for its addresses and the downloads.
_FILLER_BYTES = 2200


def validate(context: Context, requests: Sequence[Request]) -> None:
    """Checks that each boot script will fit, with room for a registration and the downloads."""
    filler = base64.b64encode(hashlib.shake_128().digest(_FILLER_BYTES)).decode()
    for request in requests:
        enrolment = Enrolment(files={".runner": filler}, allows_forks=request.allow_forks)
        for source in request.sources:
            without = parts_that_may_give_way(source)
            # Only the gate differs between types, so one of each kind stands for the rest.
            for name in {source.gate_for(name): name for name in source.types or [""]}.values():
                script = boot_script(
                    source, enrolment, {}, machine_type=name, deadline=0, grace_s=0, without=without
                )
                try:
                    refuse_without_a_store(context, source)
                    sent = "" if context.settings.store else script  # The store has room for any.
                    context.backend(source.place).validate(source, sent)
                except InputError as error:
                    raise about_entry(request, error) from None


def with_what_fits(
    context: Context,
    offer: Offer,
    lease: Lease,
    render: Callable[[frozenset[str]], str],
    *,
    spot: bool,
) -> str:
    """Returns the script with as many extras as fit. Render takes the parts to leave out."""
    source = offer.source

    def fits(script: str) -> bool:
        try:
            context.backend(source.place).validate(source, script)
        except InputError:
            return False
        return True

    if fits(whole := render(frozenset())):
        return whole
    extras = extras_of(source, spot=spot)
    without = frozenset(extra.part for extra in extras)
    if context.settings.store:
        try:
            return _put_in_the_store(context, offer, lease, whole)
        except ProvisionerError as error:
            if not fits(render(without)):
                raise
            context.log.warn(f"The boot script could not be put in the store. {error}")
    for extra in extras:
        if fits(render(without - {extra.part})):
            without -= {extra.part}
        elif extra.loss:
            remedy = " Shorten 'pre-runner-script'." if source.pre_runner_script else ""
            context.log.warn(f"The user data is short of room, so {extra.loss}.{remedy}")
    return render(without)


def _put_in_the_store(context: Context, offer: Offer, lease: Lease, script: str) -> str:
    """Returns the user data that fetches the script."""
    store, key = context.store(), key_of(lease.runner, f"boot-{digest_of(script)[:16]}")
    store.write(key, script.encode())
    # A shared machine's links last equally long, so that one session signs both.
    link = store.link(key, offer.lifetime_s // 2 if lease.share else 2 * offer.boot_s)
    return fetching_script(
        script, link, deadline=lease.expires.timestamp(), lifetime_s=offer.lifetime_s
    )
