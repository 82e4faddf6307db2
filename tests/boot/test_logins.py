"""Which login Docker's real client sends for a private image. The helpers are stand-ins."""

import io
import shutil
import tarfile
from contextlib import closing
from dataclasses import replace

import pytest
from moto.iam.models import iam_backends

from provisioner.boot.console import Console
from provisioner.boot.programs import PROGRAMS
from tests.rig import needs
from tests.rig.caches import publish
from tests.rig.dockerd import Dockerd
from tests.rig.steps import google
from tests.rig.vm import runner_with

pytestmark = [pytest.mark.slow, pytest.mark.moto]

OWN, OTHER = (
    "111122223333.dkr.ecr.us-east-1.amazonaws.com",
    "444455556666.dkr.ecr.eu-west-1.amazonaws.com",
)
# As the real ones do, this only answers "get".
HELPER = b"""#!/bin/bash
[[ $1 == get ]] || exit 1
echo '{"Username": "token", "Secret": "for '$(cat)'"}'
"""
LOG_IN = "echo {} | docker login -u me --password-stdin {}"


@pytest.fixture
def dockerd(vm, sandbox):
    iam_backends[sandbox.ec2.account.id]["aws"].create_instance_profile("ci", "/", [], [])
    with closing(Dockerd()) as dockerd:
        shutil.copy(needs.program("docker"), vm.shared / "docker")
        vm.fake("docker", f'DOCKER_HOST={dockerd.address} exec /mnt/docker "$@"', log=False)
        vm.path += ":/usr/local/bin"
        yield dockerd


@pytest.mark.parametrize(
    "before",
    [
        "",
        "export DOCKER_CONFIG=$(mktemp -d)",
        "export HOME=$(mktemp -d)",
        "install -d -o runner ~runner/.docker; echo '{\"auths\": {}}' >~runner/.docker/config.json",
    ],
)
def test_the_job_has_the_login_that_the_script_made(boot, vm, dockerd, before):
    script = f"{before}\n{LOG_IN.format('scripts', 'private.example')}"
    boot(runner_with("docker pull private.example/a"), pre_runner_script=script)
    assert (vm.wait(), dockerd.pulls) == (0, [("private.example/a", "scripts")]), vm.console


def test_ecr_takes_the_machines_identity_until_the_job_logs_in_itself(
    boot, vm, dockerd, metadata, sandbox, monkeypatch
):
    publish(sandbox, monkeypatch, "ec2", "docker-credential-ecr-login", HELPER)
    job = f"""docker pull {OWN}/a; docker pull {OTHER}/b; docker pull elsewhere.example/c
        {LOG_IN.format("jobs", OWN)}; docker pull {OWN}/d
        docker logout {OWN}; docker pull {OWN}/e; /usr/bin/sleep 1"""
    boot(runner_with(job), aws_instance_profile="ci", docker_pull=f"{OTHER}/early")
    assert vm.wait() == 0, vm.console
    assert dict(dockerd.pulls) == {
        f"{OTHER}/early": f"for {OTHER}",
        f"{OWN}/a": f"for {OWN}",
        f"{OTHER}/b": f"for {OTHER}",
        "elsewhere.example/c": None,
        f"{OWN}/d": "jobs",
        f"{OWN}/e": f"for {OWN}",
    }


def test_a_scripts_own_login_to_ecr_comes_first(boot, vm, dockerd, metadata, sandbox, monkeypatch):
    publish(sandbox, monkeypatch, "ec2", "docker-credential-ecr-login", HELPER)
    script = LOG_IN.format("scripts", OWN)
    boot(runner_with(f"docker pull {OWN}/a"), aws_instance_profile="ci", pre_runner_script=script)
    assert (vm.wait(), dockerd.pulls) == (0, [(f"{OWN}/a", "scripts")]), vm.console


def test_artifact_registry_takes_the_service_account(
    steps, vm, dockerd, metadata, sandbox, monkeypatch
):
    packed, member = io.BytesIO(), tarfile.TarInfo("docker-credential-gcr")
    member.size = len(HELPER)
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(HELPER))
    publish(sandbox, monkeypatch, "google", "helper.tar.gz", packed.getvalue())
    hosts = ["us-central1-docker.pkg.dev", "gcr.io"]
    sandbox.github.archives["x64"] = runner_with(
        "\n".join(f"docker pull {host}/a/b" for host in hosts)
    )
    vm.fit_a_gpu()
    vm.fake("nvidia-ctk")
    steps.started(google(gcp_service_account="ci@acme-ci.iam.gserviceaccount.com"))
    vm.boot(sandbox.gce.vms[0].script)
    assert (vm.wait(), dockerd.pulls) == (0, [(f"{host}/a/b", f"for {host}") for host in hosts]), (
        vm.console
    )


def test_a_helper_that_is_not_the_pinned_one_is_not_run(
    boot, vm, dockerd, metadata, sandbox, monkeypatch
):
    publish(sandbox, monkeypatch, "ec2", "docker-credential-ecr-login", HELPER)
    monkeypatch.setitem(PROGRAMS["ec2"], "x64", replace(PROGRAMS["ec2"]["x64"], sha256="0" * 64))
    monkeypatch.setitem(PROGRAMS["ec2"], "arm64", PROGRAMS["ec2"]["x64"])
    boot(runner_with(f"docker pull {OWN}/a"), aws_instance_profile="ci")
    assert (vm.wait(), dockerd.pulls) == (0, [(f"{OWN}/a", None)])
    assert "could not be downloaded" in Console(vm.console).warnings[0]
