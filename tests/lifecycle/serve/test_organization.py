"""One serve, and one reap, for many repositories."""

import json

import pytest

from provisioner.lifecycle.serve import coordinator
from provisioner.model import Quota, Refusal
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox.github import refuse
from provisioner.sandbox.github_state import Run
from tests.rig.scene import job, shards
from tests.rig.steps import Hang, entry, leftovers, shared

pytestmark = pytest.mark.slow


@pytest.fixture
def names(scene):
    return scene.add_repositories(3)


def serve(scene, *entries, repositories="all", **inputs):
    return scene.dispatcher(*entries, workflows="", repositories=repositories, **inputs)


def launched_for(sandbox):
    return [machine.lease.repository for machine in sandbox.ec2.instances]


def about(name):
    return lambda call: f"/repos/{name}/" in call.path


@pytest.mark.parametrize("has_app", [False, True])
def test_each_job_gets_a_runner_and_a_lease_of_its_own_repository(
    scene, sandbox, names, store, has_app
):
    scene.steps.env["GITHUB_STEP_SUMMARY"] = str(scene.steps.summary)
    app, sandbox.ec2.prices["g5.xlarge", "on-demand"] = sandbox.github.app, 1
    runs = [scene.submit(job(), repository=name) for name in names]
    result = serve(scene, **{"github_app_id": app.id, "github_app_key": app.key} if has_app else {})
    assert ([scene.conclusion(run) for run in runs], result.status) == (["success"] * 3, 0)
    assert (sorted(launched_for(sandbox)), leftovers(sandbox)) == (names, [])
    assert {m.lease.repository_id for m in sandbox.ec2.instances} == {"101", "102", "103"}
    assert f"acme/r1: The job 'test' of run {runs[1]}: success" in result.log
    assert f"{runs[2]} of acme/r2" in result.summary.replace("\\", "")
    recorded = "".join(text for key, text in sandbox.s3.objects.items() if key.startswith("spend/"))
    assert all(name in recorded for name in names)
    assert bool(sandbox.github.calls("installed")) == has_app


@pytest.mark.parametrize("typed", ["r0, r1", "[ACME/R0, 'https://github.com/acme/r1.git']"])
def test_only_the_named_are_served(scene, names, typed):
    runs = [scene.submit(job(), repository=name) for name in [*names, "acme/kernels"]]
    serve(scene, repositories=typed)
    assert [scene.conclusion(run) for run in runs] == ["success"] * 2 + ["queued"] * 2


@pytest.mark.parametrize("limit", ["max-machines", "quota"])
def test_they_take_turns_for_one_machine(scene, sandbox, names, limit):
    def keep_the_quota():
        full = Refusal(
            reason="Full.",
            remedy="",
            permanent=False,
            quota=Quota(used_by=lambda machine: 1),
            rules_out=lambda offer: True,
        )
        sandbox.ec2.refusals = {"g5.xlarge": full} if sandbox.ec2.running else {}

    if limit == "quota":
        scene.when(keep_the_quota, None)
        boot = sandbox.ec2.on_launch
        sandbox.ec2.on_launch = lambda machine: (boot(machine), keep_the_quota())
    scene.submit(*shards(4, takes_s=30), repository=names[0])
    for name in names[1:]:
        scene.at(10, lambda name=name: scene.submit(*shards(2, takes_s=30), repository=name))
    serve(scene, entry(max_machines=1 if limit == "max-machines" else 8))
    order = launched_for(sandbox)
    assert (len(order), scene.peak, set(order[:4])) == (8, 1, set(names))
    assert limit == "quota" or sorted(order[:3]) == sorted(order[3:6]) == names


def test_the_budget_holds_across_them(scene, sandbox, names, store):
    sandbox.ec2.prices["g5.xlarge", "on-demand"] = 6
    runs = [scene.submit(job(), repository=name) for name in names]
    serve(scene, entry(max_lifetime="40m"), monthly_budget="10")
    assert ([scene.conclusion(run) for run in runs], scene.peak) == (["success"] * 3, 1)


def test_a_shared_machine_takes_no_other_repositorys_job_and_makes_way(
    scene, sandbox, names, store
):
    scene.submit(job(takes_s=30), repository=names[0])
    runs = []
    scene.at(20, lambda: runs.append(scene.submit(job(takes_s=30), repository=names[1])))
    serve(scene, shared(max_machines=1, keep_warm="20m"))
    assert (launched_for(sandbox), scene.waited_s(runs[0]) < 200) == (names[:2], True)


def test_an_entry_can_be_kept_for_some(scene, sandbox, names):
    runs = [scene.submit(job(), repository=name) for name in names[:2]]
    result = serve(scene, entry(repositories=["R0"]))
    assert [scene.conclusion(run) for run in runs] == ["success", "queued"]
    assert "acme/r1: The entry for 'gpu' is kept for other repositories" in result.warnings
    [posted] = sandbox.github.calls("status")
    assert posted.path.startswith("/repos/acme/r1/")
    assert "/acme/kernels/actions/runs/" in json.loads(posted.body)["target_url"]


def test_one_that_is_added_or_renamed_is_served_with_no_machine_lost(scene, sandbox, names):
    github, runs = scene.github, [scene.submit(*shards(2, takes_s=200), repository=names[0])]

    def rename_and_reuse():
        github.rename(github.repositories[1], "acme/renamed")
        runs.append(scene.submit(job(), repository=github.add_repository(names[0]).name))

    scene.when(scene.is_running(runs[0], "shard 0"), rename_and_reuse)
    result = serve(scene, entry(max_machines=1))
    assert ([scene.conclusion(run) for run in runs], result.status) == (["success"] * 2, 0)
    assert sorted(launched_for(sandbox)) == ["acme/r0", "acme/r0", "acme/renamed"]
    assert (scene.peak, leftovers(sandbox)) == (1, [])


@pytest.mark.parametrize("trouble", [403, 404, 502, "hangs", "archived", "missing"])
def test_one_in_trouble_disturbs_no_other(scene, sandbox, names, trouble, monkeypatch):
    hang = Hang()
    if trouble == "archived":
        scene.github.repositories[1].is_archived = True
    elif trouble == "missing":
        scene.github.fault(
            "repository", refuse(404, "No"), times=None, when=lambda c: "r0" in c.path
        )
    else:
        monkeypatch.setattr(coordinator, "_ROUNDS_WITHIN_S", 0.1 if trouble == "hangs" else 3)
        effect = hang if trouble == "hangs" else refuse(trouble, "No")
        scene.github.fault("*", effect, times=None, when=about(names[0]))
    run = scene.submit(job(takes_s=5), repository=names[1])
    scene.when(scene.is_running(run), hang.release.set)
    result = serve(scene, repositories="r0,r1")
    assert (result.status, scene.waited_s(run) < 100, scene.elapsed_s < 200) == (0, True, True)
    assert ("acme/r0" in result.warnings) == (trouble in (403, 404, "missing"))


def test_one_that_is_mended_is_served_again(scene, names):
    scene.github.fault(
        "*",
        refuse(403, "No"),
        times=None,
        when=lambda call: about(names[0])(call) and scene.elapsed_s < 60,
    )
    runs = [scene.submit(job(takes_s=200), repository=name) for name in names[:2]]
    serve(scene)
    assert [scene.conclusion(run) for run in runs] == ["success"] * 2


def test_it_fails_if_none_can_be_read(scene, names):
    scene.github.fault("runs", refuse(403, "No"), times=None)
    assert "the Actions (read) permission there" in serve(scene, repositories="r0,r1").error


def test_a_public_log_tells_nothing_of_a_private_repository(scene, names):
    scene.github.private, scene.github.repositories[1].is_private = False, True
    runs = [scene.submit(job(), repository=name) for name in names[:2]]
    result = serve(scene)
    assert [scene.conclusion(run) for run in runs] == ["queued", "success"]
    assert "Private repositories are not served" in result.warnings
    assert "r0" not in result.log + result.summary


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"repositories": "other/r0"}, "which is not of acme"),
        ({"repositories": "all, r0"}, "has both all and names"),
        ({"repositories": "r0 r1"}, "Give names of repositories"),
        ({"repositories": "[]"}, "Give names of repositories"),
        ({"repositories": "acme/.."}, "Give names of repositories"),
        ({"repositories": ",".join(f"r{n}" for n in range(501))}, "the limit is 500"),
        ({"organization": "acme"}, "could take any repository's job"),
        ({"workflows": "CI"}, "cannot name workflows beside 'repositories'"),
        ({"runs_on_list": json.dumps(entry(repositories=""))}, "'repositories' is empty"),
    ],
)
def test_a_mistake_is_named_before_any_launch(scene, sandbox, inputs, said):
    scene.submit(job())
    result = scene.dispatcher(**{"workflows": "", "repositories": "all"} | inputs)
    assert (result.status, said in result.error, sandbox.ec2.instances) == (2, True, [])


@pytest.mark.parametrize(("given", "spared"), [("all", 1), ("r0, before", 2), ("", 4)])
def test_one_reap_covers_them(scene, steps, sandbox, names, given, spared):
    scene.github.repositories[2].former_names.append("acme/before")
    for number, name in enumerate(["else/where", *names], 1):
        steps.started(entry(), env={"GITHUB_RUN_ID": str(number), "GITHUB_REPOSITORY": name})
        scene.github.runs[number] = Run(repository=name, status="completed")
    scene.github.add_runner("provisioner-2-1-5e7abcde", "repos/acme/r0", ["gpu"])
    assert steps.reap(repositories=given).status == 0
    assert len(sandbox.ec2.running) == spared
    assert len(scene.github.runners) == spared + (not given)


@pytest.mark.moto
def test_doctor_names_one_that_cannot_be_served(scene, steps, names):
    def said():
        return " ".join(steps.run("doctor", [entry()], repositories="all").log.split())

    assert "ok repositories: the runners and the runs of 4 can be read" in said()
    scene.github.fault("list_runners", refuse(403, "No"), when=about(names[1]))
    assert "1 cannot be served. The token may not manage the runners of acme/r1" in said()


def test_reap_spares_a_working_machine_whose_repositorys_name_was_reused(scene, steps, names):
    run, interrupt = scene.submit(job(takes_s=9000), repository=names[0]), Interrupt()
    scene.when(scene.is_running(run), lambda: interrupt.fire("SIGTERM"))
    serve(scene, interrupt=interrupt)
    scene.github.rename(scene.github.repositories[1], "acme/renamed")
    scene.github.add_repository(names[0])
    assert "its runner is busy" in steps.reap(repositories="all").log
    assert len(scene.sandbox.ec2.running) == 1
