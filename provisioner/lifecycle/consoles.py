"""Reading consoles into the journal, without holding up a teardown."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from provisioner.errors import Interrupted
from provisioner.lifecycle.context import Context
from provisioner.model import Machine
from provisioner.runtime.threads import gather

# All the console reads of a step share this much real time.
BUDGET_S = 8.0


def collect_consoles(context: Context, machines: Sequence[Machine]) -> None:
    """Reads the consoles into the journal. It never raises, and does nothing after a signal."""
    journal, over = context.journal, threading.Event()
    left_s = BUDGET_S - journal.console_time_s
    # A command's log that was streamed is here already, and can be large.
    machines = [m for m in machines if not (m.holds_results and journal.of(m).console is not None)]
    if not machines or left_s <= 0 or context.interrupt.name is not None:
        return

    def read(machine: Machine) -> None:
        with suppress(Exception):
            if not over.is_set() and (text := context.backend(machine.place).diagnostics(machine)):
                journal.of(machine).console = text

    began = time.monotonic()
    with suppress(Interrupted):
        context.interrupt.run("Reading consoles", lambda: gather(read, machines), timeout_s=left_s)
    over.set()
    journal.console_time_s += time.monotonic() - began
