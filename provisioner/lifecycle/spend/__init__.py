"""Keeps the books in the store: what each machine may cost, what it did cost, and the budget.

The modules are loaded when they are needed, so that a step with no store does not pay for them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from provisioner.errors import explain
from provisioner.lifecycle.context import Context
from provisioner.runtime.threads import call_within

# These are real time. A cancelled step has only seconds left.
_WITHIN_S, _AFTER_A_SIGNAL_WITHIN_S = 20, 1


@contextmanager
def settled_afterwards(context: Context, *, dry_run: bool = False) -> Iterator[None]:
    try:
        yield
    finally:
        if not dry_run:
            settle_what_was_seen(context)


def settle_what_was_seen(context: Context) -> None:
    """Never raises. What is not settled now stays reserved, and a later step settles it."""
    seen = context.journal.sightings
    if seen.ends or seen.listings:
        from provisioner.lifecycle.spend.settling import settle

        limit_s = _AFTER_A_SIGNAL_WITHIN_S if context.interrupt.name else _WITHIN_S
        try:
            call_within(limit_s, "The store", partial(settle, context))
        except Exception as error:
            context.log.warn(f"What the machines cost is not recorded yet. {explain(error)}")
