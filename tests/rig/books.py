"""What the tests of the budget share."""

from dataclasses import replace

from provisioner.model.spend import Books, Charge, Month

PRICES = {("g5.xlarge", "on-demand"): 6.0, ("g5.xlarge", "spot"): 2.0}


def books_of(sandbox):
    return Books.read(sandbox.s3.objects.get("books.json", ""))


def go_to(sandbox, day):
    """Moves the clock to so many days after the next month's beginning, and returns that month."""
    month = Month.of(sandbox.clock.now() + 2 * 86400).following
    sandbox.clock.sleep(month.begins_at + day * 86400 - sandbox.clock.now())
    return month


def true_cost(sandbox, month):
    begins_at, ends_at = month.span

    def cost(machine):
        until = max(machine.ended_at or sandbox.clock.now(), machine.launched_at + 60)
        seconds = min(until, ends_at) - max(machine.launched_at, begins_at)
        return max(0, seconds) / 3600 * sandbox.ec2.price(machine.seen_as)

    return sum(map(cost, list(sandbox.ec2.instances)))


def charge(name, began_at, hours, **changed):
    usual = Charge(
        name=name,
        repository="acme/kernels",
        workflow="CI",
        entry="gpu",
        backend="ec2",
        place="us-east-1",
        zone="us-east-1a",
        machine_type="g5.xlarge",
        market="on-demand",
        reserved_at=began_at,
        began_at=began_at,
        ended_at=began_at + hours * 3600,
        price=6.0,
        highest_price=6.0,
        on_demand_price=None,
        is_exact=True,
    )
    return replace(usual, **changed)
