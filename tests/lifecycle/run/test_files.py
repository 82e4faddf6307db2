"""The files that run sends and fetches, and the workspace that it can keep."""

import json
import os
import shutil
import signal

import pytest

from tests.rig.site import CLUSTER, HOST
from tests.rig.steps import until

pytestmark = pytest.mark.slow

ODD_NAMES = ["#a.txt", ";b.txt", "-c.txt", "[d].txt", "e*.txt", "ü \\ f.txt"]


def test_any_name_goes_and_comes_back_and_an_exact_name_means_that_file(steps, workspace, evidence):
    for name in (*ODD_NAMES, "d.txt", "extra.txt"):
        (workspace / name).write_text(name)
    listed = "\n".join(ODD_NAMES)
    command = "[[ $(ls | wc -l) == 6 ]]; touch d.txt extra.txt"
    result = steps.run("run", [HOST], command=command, sync=listed, collect=listed)
    assert (result.status, result.warnings) == (0, ""), result.log
    assert sorted(path.name for path in evidence.glob("*.txt")) == sorted(ODD_NAMES)


def test_nothing_outside_is_sent_or_fetched_and_a_loop_of_links_ends(
    steps, site, workspace, evidence, tmp_path
):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret.json").touch()
    (site.home / "private.json").touch()
    (workspace / "src/own.json").touch()
    (workspace / "linked").symlink_to(tmp_path / "outside")
    for name in ("up", "again"):
        (workspace / "src" / name).symlink_to("..")
    result = steps.run(
        "run",
        [HOST],
        command="echo sent: $(find . -type f); ln -s ~ out; ln -s ~/private.json link.json",
        sync="**/*.json\n*/*.json",
        collect="out/*.json\nout/private.json\n*.json\nsrc/*.json",
    )
    assert "sent: ./src/own.json\n" in result.log
    assert "'sync' leaves out 'linked/secret.json', since a link" in result.warnings
    assert "'collect' leaves out 'out/private.json' and 2 more" in result.warnings
    assert sorted(path.name for path in evidence.rglob("*.json")) == ["own.json", "run.json"]
    assert steps.run("run", [HOST], command="true", sync="linked/secret.json").status == 2


def test_a_kept_workspace_keeps_the_build_and_the_times_of_unchanged_files(
    steps, site, workspace, place
):
    listed = place | {"keep-workspace": "feature/x"}
    assert steps.run("run", [listed], command="mkdir build; pwd >build/first").status == 0
    assert steps.stop(listed).status == steps.reap(listed).status == 0
    # A new checkout has new times, one changed file, and one file less.
    (workspace / "src/b.h").write_text("changed")
    (workspace / "README").unlink()
    for path in workspace.rglob("*"):
        os.utime(path, (2e9, 2e9))
    command = """[[ $(<build/first) == $PWD ]]; echo has: *
        echo newer: $(find src -type f -newer build/first)"""
    result = steps.run("run", [listed], command=command)
    assert result.status == 0, result.log
    assert "has: build src\nnewer: src/b.h\n" in result.log
    assert (site.home / ".provisioner/kept/acme/kernels/feature%2Fx/work/build/first").exists()
    assert site.leftovers() == []


def test_a_kept_workspace_is_one_repositorys_and_one_runs_at_a_time(steps, site, workspace):
    site.cluster.start_slurm()
    kept = {"keep-workspace": "main"}
    first = steps.spawn("run", CLUSTER | kept, command="touch ours ~/began; sleep 600")
    until((site.home / "began").exists)
    busy = steps.run("run", [HOST | kept], command="true")
    assert "The kept workspace on login is in use by provisioner-123-1-" in busy.error
    other = {"GITHUB_REPOSITORY": "acme/other"}
    assert steps.run("run", [HOST | kept], command="[[ ! -e ours ]]", env=other).status == 0
    first.send_signal(signal.SIGINT)
    steps.finish(first)
    assert steps.run("run", [HOST | kept], command="[[ -e ours ]]").status == 0
    assert site.leftovers() == []


def test_only_what_this_run_wrote_is_collected(steps, site, workspace, evidence, place):
    listed, collect = place | {"keep-workspace": "main"}, "test.log\nresults"
    first = "echo ALL PASSED >test.log; mkdir results; touch results/{old,again}.xml"
    assert steps.run("run", [listed], command=first).status == 0
    # A copy that keeps its old time is this run's all the same.
    second = "touch results/again.xml; touch -d 2001-01-01 'results/new one.xml'; false"
    result = steps.run("run", [listed], command=second, collect=collect)
    assert result.status == 1
    assert "matches 'test.log'" in result.warnings
    assert not (evidence / "test.log").exists()
    assert sorted(p.name for p in (evidence / "results").iterdir()) == ["again.xml", "new one.xml"]


def test_a_forks_run_gets_no_kept_workspace(steps, site, workspace, tmp_path):
    event = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": 2}}}}
    (tmp_path / "event").write_text(json.dumps(event))
    listed, env = HOST | {"keep-workspace": "main"}, {"GITHUB_EVENT_PATH": str(tmp_path / "event")}
    assert steps.run("run", [listed], command="touch poison", env=env).status == 0
    assert list(site.home.rglob("poison")) == []


def test_a_folder_that_cannot_be_removed_is_named_until_it_has_gone(steps, site, sandbox):
    steps.started(HOST | {"runs-on": "gpu"})
    [folder] = site.home.glob(".provisioner/provisioner-*")
    (folder / "roots").mkdir()
    (folder / "roots/file").touch()
    assert str(folder) in steps.stop(HOST | {"runs-on": "gpu"}).warnings
    sandbox.github.files["acme/kernels", ".github/runners.yml", ""] = json.dumps(HOST).encode()
    assert f"sudo rm -rf {folder}" in steps.reap().warnings
    assert f"sudo rm -rf {folder}" in steps.run("doctor", [HOST]).log
    shutil.rmtree(folder / "roots")
    assert steps.reap().warnings == ""
    assert site.leftovers() == []
