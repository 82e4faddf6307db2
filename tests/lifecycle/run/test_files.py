"""The files that run sends and fetches, and the workspace that it can keep."""

import os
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
