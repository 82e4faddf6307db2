"""A fault holds up only the jobs that depend on it, and serve outlasts it."""

import json
import threading

import pytest

from provisioner.app.cli import invocation
from provisioner.app.prepare import Process
from provisioner.errors import Denied, NoAnswer
from provisioner.github.reply_cache import ReplyCache
from provisioner.lifecycle.serve import loop, queue_snapshot
from provisioner.lifecycle.serve.coordinator import Coordinator
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from tests.rig.scene import FROM_THE_FILE, job, shards
from tests.rig.steps import WEST, entry, key_of, leftovers

pytestmark = pytest.mark.slow

OUTAGE = refuse(502, "Bad Gateway")


def test_a_run_that_cannot_be_read_holds_up_no_other(scene, sandbox):
    unreadable, run = scene.submit(job("theirs", "gpu-70"), run_id=70), scene.submit(job())
    sandbox.github.fault(
        "jobs", OUTAGE, times=None, when=lambda call: "/70/" in call.path and scene.elapsed_s < 2000
    )
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=20)]
    result = scene.dispatcher(entry(max_machines=1))
    assert (result.status, scene.conclusion(unreadable)) == (0, "success")
    assert scene.waited_s(run) < 90
    assert result.log.count("The jobs of run 70 could not be read") == 1


def test_a_run_whose_list_hangs_holds_up_no_other(scene, sandbox):
    scene.submit(job("theirs", "ubuntu-latest", takes_s=1), run_id=70)
    run, released = scene.submit(job()), threading.Event()
    sandbox.github.fault(
        "jobs", lambda _, proceed: released.wait(8) and proceed(), when=lambda c: "/70/" in c.path
    )
    scene.when(scene.is_running(run), released.set)
    scene.dispatcher()
    assert next(c for c in sandbox.github.calls("jobs") if "/70/" in c.path).answer.status == 200


def test_a_run_whose_list_fails_at_a_hundred_a_page_is_read_in_shorter_ones(scene, sandbox):
    run = scene.submit(*shards(95, "ubuntu-latest", takes_s=1), job())
    scene.dispatcher()
    assert scene.conclusion(run) == "success"
    assert sum(call.parameters["per_page"] == "100" for call in sandbox.github.calls("jobs")) == 1


@pytest.mark.parametrize("error", [Denied("No."), NoAnswer("It is down.")])
def test_a_fallback_that_cannot_be_used_neither_ends_serve_nor_keeps_it(scene, sandbox, error):
    sandbox.ec2.errors["us-west-2"], run = error, scene.submit(job())
    result = scene.dispatcher(entry(fallback=[WEST]))
    assert (result.status, scene.conclusion(run)) == (0, "success")
    assert (scene.waited_s(run) < 60, scene.elapsed_s < 150) == (True, True)


def test_a_denied_place_fails_serve_only_after_the_other_entries_jobs(scene, sandbox):
    sandbox.ec2.errors["us-west-2"] = Denied("No.")
    stuck, run = scene.submit(job("theirs", "west")), scene.submit(job())
    result = scene.dispatcher(entry(), entry(runs_on="west") | WEST)
    assert (scene.conclusion(stuck), scene.conclusion(run)) == ("queued", "success")
    assert (result.status, scene.elapsed_s < 330) == (1, True)
    assert "Serve may not launch for 'west'" in result.error


@pytest.mark.parametrize(
    ("operation", "effect", "from_s", "until_s"),
    [
        ("*", OUTAGE, 0, 5),
        ("*", OUTAGE, 0, 400),
        ("*", refuse(401, "Bad credentials"), 0, 45),
        ("*", refuse(401, "Bad credentials"), 10, 55),
        ("mint", OUTAGE, 0, 900),
    ],
)
def test_it_outlasts_an_outage_at_any_time(scene, sandbox, operation, effect, from_s, until_s):
    scene.commit(entry(capacity_wait="1m"))
    run = scene.submit(job())
    sandbox.github.fault(
        operation, effect, times=None, when=lambda _: from_s <= scene.elapsed_s < until_s
    )
    result = scene.dispatcher(**FROM_THE_FILE)
    assert (result.status, scene.conclusion(run), leftovers(sandbox)) == (0, "success", [])


def test_it_outlasts_an_hourly_limit(scene, sandbox):
    reset = str(int(sandbox.clock.now()) + 45 * 60)
    limit = refuse(
        403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}
    )
    run = scene.submit(job("build", "ubuntu-latest"), job(needs=["build"]))
    scene.at(10, lambda: sandbox.github.fault("*", limit))
    assert (scene.dispatcher().status, scene.conclusion(run)) == (0, "success")


def test_a_401_is_believed_after_a_minute(scene, sandbox):
    scene.submit(job("build", "ubuntu-latest", takes_s=None))
    scene.at(20, lambda: setattr(sandbox.github, "token", "ghp_replaced"))
    result = scene.dispatcher()
    assert (result.status, 80 <= scene.elapsed_s < 120) == (1, True)
    assert "401" in result.error


def test_a_standing_serve_keeps_its_last_good_file_and_all_its_evidence(
    scene, sandbox, cli, tmp_path, monkeypatch
):
    interrupt, file = Interrupt(), tmp_path / "runners.yml"
    monkeypatch.setattr(loop, "_REFRESH_AFTER_S", 150)
    monkeypatch.setattr(loop, "_EVIDENCE_EVERY_S", 150)
    monkeypatch.setattr(
        invocation,
        "Process",
        lambda **given: Process(**given, clock=sandbox.clock, interrupt=interrupt),
    )
    file.write_text(json.dumps([entry()]))
    scene.submit(job(), job("long", takes_s=200))
    scene.at(50, lambda: file.write_text(json.dumps([entry(runs_on=["gpu", "l4"])])))
    scene.at(100, lambda: file.write_text("- runs-on: ["))
    scene.at(400, lambda: scene.submit(job("late", "l4"), run_id=77))
    scene.at(600, lambda: interrupt.fire("SIGTERM"))
    folder = tmp_path / "evidence"
    result = cli(
        "serve", "--forever", "--workflow", "CI", "-f", str(file), "--evidence-dir", str(folder)
    )
    assert "interrupted by SIGTERM" in result.output
    rows = [row for path in folder.glob("*.json") for row in json.loads(path.read_text())["jobs"]]
    assert sorted((row["name"], row["result"], bool(row["machine"])) for row in rows) == [
        (name, "success", True) for name in ("late", "long", "test")
    ]


@pytest.mark.parametrize("way", ["-f", "--runs-on-list"])
def test_a_file_of_a_gigabyte_is_refused_unread(cli, tmp_path, way):
    with (path := tmp_path / "runners.yml").open("wb") as file:
        file.truncate(10**11)
    result = cli("serve", "--workflow", "CI", way, str(path))
    assert (result.exit_code, "is over 1 MB" in result.output) == (2, True)


def test_among_many_runs_one_whose_status_has_changed_is_read_first(scene, monkeypatch):
    monkeypatch.setattr(queue_snapshot, "_LISTS_A_ROUND", 0)  # No routine read can be afforded.
    run = scene.submit(job("build", "ubuntu-latest"), job(needs=["build"], takes_s=5))
    for _ in range(35):
        scene.submit(job("lint", "ubuntu-latest", takes_s=250))
    scene.dispatcher()
    assert (scene.conclusion(run), scene.waited_s(run) < 140) == ("success", True)


def test_it_forgets_what_is_over_and_its_evidence_still_has_no_secret(
    scene, sandbox, tmp_path, monkeypatch
):
    def leak(machine):
        sandbox.machines.launched(machine)
        machine.console = "provisioner: failed: " + " ".join(
            key_of(sandbox.github.calls("mint")[-1])
        )

    def note_what_is_known(coordinator):
        [rounds] = coordinator.all_rounds
        context = rounds.launching_as
        text = key_of(sandbox.github.calls("mint")[0])[0] if sandbox.ec2.instances else ""
        known.append((len(rounds.ledger.claims()), context.log.redact(text) != text))
        return run_one(coordinator)

    known, run_one, sandbox.ec2.on_launch = [], Coordinator.run_one, leak
    monkeypatch.setattr(Coordinator, "run_one", note_what_is_known)
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=10)]
    scene.submit(job(), job("lint", "ubuntu-latest", takes_s=700))
    scene.dispatcher(evidence_dir=str(folder := tmp_path / "evidence"))
    assert (max(known), known[-1]) == ((2, True), (0, False))
    written = "".join(path.read_text() for path in folder.iterdir())
    assert "***" in written
    assert not any(part in written for part in key_of(sandbox.github.calls("mint")[0]))


def test_a_reply_that_is_not_used_is_forgotten(clock):
    cache = ReplyCache(clock)
    for key in ("used", "unused"):
        cache.put(key, "tag", key)
    for _ in range(4):
        clock.sleep(600)
        assert cache.get("used") == ("tag", "used")
    assert cache.get("unused") is None


@pytest.mark.parametrize(("id_is_right", "conclusion"), [(True, "success"), (False, "queued")])
def test_an_app_serves_and_one_that_github_does_not_know_fails(
    scene, sandbox, id_is_right, conclusion
):
    app, run = sandbox.github.app, scene.submit(job())
    result = scene.dispatcher(
        github_app_id=app.id if id_is_right else "999", github_app_key=app.key
    )
    assert (scene.conclusion(run), scene.elapsed_s < 200) == (conclusion, True)
    assert ("rejected the app's key" in result.error) != id_is_right
