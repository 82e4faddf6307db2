"""Usage: scripts/bench [NAME...]"""

import sys

from benchmarks import (
    cache,
    install,
    machine,
    offers,
    pods,
    quick_tests,
    scale,
    serving,
    sharing,
    speed,
    spend,
    standing,
    streaming,
    teardown,
    webhook,
)

BENCHMARKS = {
    "first-launch": speed.first_launch,
    "online": speed.online_to_return,
    "stop": speed.whole_stop,
    "runners": speed.many_runners,
    "offers": speed.many_offers,
    "regions": offers.every_region,
    "sold-out": scale.sold_out_round,
    "redaction": scale.redaction,
    "requests": speed.counted_requests,
    "points": speed.points,
    "install": install.cold_install,
    "cancel": teardown.cancel,
    "reap": teardown.reap_at_scale,
    "serve": serving.queued_to_launch,
    "busy-hour": serving.busy_hour,
    "crowded-round": standing.crowded_round,
    "standing-day": standing.standing_day,
    "sharing": sharing.sharing,
    "cache": cache.cache,
    "spend": spend.spend,
    "webhook": webhook.webhook,
    "large-log": streaming.large_log,
    "kubernetes": pods.kubernetes,
    "boot": machine.boot,
    "gpu-report": machine.gpu_report,
    "quick-tests": quick_tests.quick_tests,
}


def main(names: list[str]) -> int:
    if unknown := set(names).difference(BENCHMARKS):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Give any of: {', '.join(BENCHMARKS)}.")
    missed = 0
    for name in names or BENCHMARKS:
        for figure in BENCHMARKS[name]():
            missed += not figure.met
            print(figure, flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
