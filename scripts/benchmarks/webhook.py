"""What the webhook saves, in one repository."""

import json
from collections.abc import Iterator

from benchmarks.common import Figure, run_in_the_test_rig


def webhook() -> Iterator[Figure]:
    found = json.loads(run_in_the_test_rig("timed_webhook"))
    waits_s = found["waits_s"]
    name = "seconds from queued to launch among 1,000 busy runs, worst"
    yield Figure(name, max(waits_s), 5, detail=f"of {waits_s}")
    yield Figure("seconds from a re-run to the dispatcher's start", found["rerun_s"], 2)
    yield Figure("hosted minutes for a build and a GPU job of 30 each", found["hosted_minutes"], 8)
