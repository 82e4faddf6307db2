"""What a pod waits for us, how often we list a namespace, and how fast a pod's log is passed on."""

import json
import math
from collections.abc import Iterator

from benchmarks.common import Figure, run_in_the_test_rig


def kubernetes() -> Iterator[Figure]:
    found = json.loads(run_in_the_test_rig("timed_pods"))
    median = f"median {found['median-s']:.1f}"
    yield Figure("pod running to runner: seconds", found["longest-s"], 3, detail=median)
    yield Figure("64 waiting runners: calls a second", found["lists"], 1)
    yield Figure("1 GB log from a pod: MB/s", found["mb-s"], math.inf, 20)
