"""Reads and changes the books in the store."""

from collections.abc import Callable

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.model.spend import Books, Month, Unreadable, dollars
from provisioner.model.store import BOOKS

WARNING_SHARE = 0.8


def read_books(context: Context) -> Books:
    return _books_in(context, context.store().read(BOOKS))


def change_books(context: Context, change: Callable[[Books], object]) -> Books:
    """The change is made again if another writer came between, or if a reply was lost."""
    books = Books()

    def changed(text: str) -> str:
        nonlocal books
        change(books := _books_in(context, text))
        return books.as_text()

    context.store().change(BOOKS, changed)
    return books


def warn_if_nearly_spent(context: Context, books: Books) -> None:
    now, journal = context.clock.now(), context.journal
    month = Month.of(now)
    spent = books.spent(month, now)
    if (
        books.budget
        and spent >= WARNING_SHARE * books.budget
        and not journal.has_warned_of_the_budget
    ):
        journal.has_warned_of_the_budget = True
        warning = (
            f"{spent / books.budget:.0%} of the budget for {month} is spent: {dollars(spent)} of "
            f"{dollars(books.budget)}. 'provisioner spend' shows on what."
        )
        context.log.warn(warning)
        journal.remarks.append(warning)


def _books_in(context: Context, text: str) -> Books:
    try:
        return Books.read(text)
    except Unreadable as error:
        remedy = "Upgrade, or put back a sound copy. Deleting it forgets the budget and the totals."
        raise ProvisionerError(f"{context.settings.store}/{BOOKS} {error.cause}.", remedy) from None
