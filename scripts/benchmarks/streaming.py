"""How fast run passes a large log on, through a gateway and into the evidence."""

import json
import math
from collections.abc import Iterator

from benchmarks.common import Figure, run_in_the_test_rig


def large_log() -> Iterator[Figure]:
    found = json.loads(run_in_the_test_rig("timed_run"))
    yield Figure("1 GB log: MB that arrived", found["mb"], math.inf, 1000)
    yield Figure("1 GB log: MB/s", found["mb"] / found["seconds"], math.inf, 20)
    yield Figure("1 GB log: peak memory, MB", found["peak-mb"], 150)
    unread = f"{found['unread-mb']:.0f} MB unread"
    yield Figure("cancel: seconds to exit", found["cancel-seconds"], 6, detail=unread)
    yield Figure("cancel: results collected", found["collected"], 1, 1)
