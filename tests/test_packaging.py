"""What a user installs, used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from provisioner import __version__
from tests.rig import needs
from tests.rig.project import ACTION, Project, commit_all, git
from tests.rig.steps import entry, google, leftovers

pytestmark = [pytest.mark.slow, pytest.mark.moto]


def run(*command, env=None, **options):
    return subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, **options
    )


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("form", ["wheel", "git"])
@pytest.mark.usefixtures("default_image")
def test_an_installed_copy_starts_and_stops_a_runner_and_sets_a_project_up(sandbox, tmp_path, form):
    offline, source, venv = needs.offline_pip(), tmp_path / "source", tmp_path / "venv"
    shutil.copytree(needs.ROOT / "provisioner", source / "provisioner")
    shutil.copytree(needs.ROOT / "iam", source / "iam")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(needs.ROOT / name, source)
    pip = [sys.executable, "-m", "pip"]
    if form == "wheel":
        succeed(*pip, "wheel", "--no-deps", "-w", tmp_path, source, env=offline)
        [wanted] = tmp_path.glob("*.whl")
        action, flags = ACTION, ["--action", ACTION]
    else:
        git(source, "init")
        git(source, "remote", "add", "origin", "https://github.com/acme/provisioner")
        action, flags = f"acme/provisioner@{commit_all(source)}", []
        wanted = f"git+file://{source}"
    succeed(sys.executable, "-m", "venv", "--without-pip", venv)
    succeed(*pip, "--python", venv / "bin/python", "install", "--no-compile", wanted, env=offline)
    shutil.rmtree(source / "provisioner")

    env = {"GH_TOKEN": sandbox.github.token, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    command, options = venv / "bin/provisioner", {"cwd": tmp_path, "env": env}
    assert __version__ in succeed(command, "--version", **options)
    succeed(command, "start", "--runs-on-list", json.dumps(entry()), **options)
    for step in ("begin deadline", "begin download"):
        assert step in sandbox.ec2.running[0].script
    succeed(command, "stop", "--label", "gpu", "--yes", **options)
    assert leftovers(sandbox) == []

    project, sandbox.ec2.account.stacks.takes_s = Project(sandbox, tmp_path), 0
    succeed(command, "init", "--yes", *flags, cwd=project.root, env=env)
    assert project.stack.template == (needs.ROOT / "iam/github-oidc-role.yml").read_text()
    assert f"uses: {action}\n" in project.files["gpu-tests.yml"]

    without_extra = run(command, "demo", **options)
    assert without_extra.returncode == 1
    assert "pip install '.[demo]'" in without_extra.stdout
    [metadata] = venv.glob("lib/*/site-packages/provisioner-*/METADATA")
    assert "Provides-Extra: demo\n" in metadata.read_text()
    assert "Provides-Extra: gcp\n" in metadata.read_text()


def bootstrap(tmp_path, env, command="--version"):
    script = needs.ROOT / "provisioner/bootstrap.py"
    env = {"RUNNER_TEMP": str(tmp_path), **env}
    return run(sys.executable, "-I", "-S", script, command, env=env)


def test_the_action_installs_once_for_a_job(tmp_path):
    offline = needs.offline_pip()
    nothing_to_install_from = offline | {"PIP_FIND_LINKS": str(tmp_path)}
    failed = bootstrap(tmp_path, nothing_to_install_from)
    assert failed.returncode == 1
    assert failed.stdout.startswith("::error::provisioner could not install its dependencies")
    assert list(tmp_path.iterdir()) == []

    assert __version__ in bootstrap(tmp_path, offline).stdout
    assert __version__ in bootstrap(tmp_path, nothing_to_install_from).stdout


def test_googles_libraries_are_installed_only_for_a_list_that_names_them(tmp_path, sandbox):
    def step(mode, listed):
        (tmp_path / "runners.json").write_text(json.dumps(listed))
        inputs = {"mode": mode, "runs-on-list": f"{tmp_path}/runners.json", **sandbox.secrets}
        env = needs.offline_pip() | sandbox.environ | {"PROVISIONER_INPUTS": json.dumps(inputs)}
        result = bootstrap(tmp_path, env, "action")
        assert result.returncode == 0, result.stdout
        return bool(list(tmp_path.glob("*/*/google")))

    assert not step("start", entry(tags={"note": "not gcp-type"}))
    assert step("start", google())
    assert len(leftovers(sandbox)) == 4
    step("stop", [entry(), google()])
    assert leftovers(sandbox) == []


def test_the_libraries_for_an_app_are_installed_only_when_a_key_is_given(tmp_path, sandbox):
    def step(**more):
        inputs = {"mode": "start", "runs-on-list": json.dumps(entry()), **sandbox.secrets, **more}
        env = needs.offline_pip() | sandbox.environ | {"PROVISIONER_INPUTS": json.dumps(inputs)}
        result = bootstrap(tmp_path, env, "action")
        assert result.returncode == 0, result.stdout
        return bool(list(tmp_path.glob("*/*/jwt")))

    app = sandbox.github.app
    assert not step()
    assert step(**{"github-app-id": app.id, "github-app-key": app.key})
    assert len(app.tokens) == 1


@pytest.mark.parametrize("through", ["variables", "a file"])
def test_of_the_callers_pip_settings_only_those_for_downloading_apply(tmp_path, through):
    settings = {
        "no-index": "1",
        "find-links": needs.offline_pip()["PIP_FIND_LINKS"],
        "constraint": "constraints.txt",
        "require-virtualenv": "true",
        "user": "true",
        "dry-run": "true",
    }
    if through == "variables":
        env = {"PIP_" + name.upper().replace("-", "_"): value for name, value in settings.items()}
    else:
        lines = [f"{name} = {value}" for name, value in settings.items()]
        (tmp_path / "pip.conf").write_text("\n".join(["[global]", *lines]))
        env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
        env |= {"PIP_NO_INDEX": "", "PIP_FIND_LINKS": ""}
    result = bootstrap(tmp_path, env)
    assert __version__ in result.stdout
