"""Which commit of the action the workflows use."""

import json

import pytest

from provisioner.app.init import action_ref
from tests.rig.project import commit_all, git

SHA = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    "typed",
    [
        f"acme/provisioner@{SHA}",
        f" 'acme/provisioner@{SHA.upper()}' ",
        f"- uses: acme/provisioner@{SHA} # v0.2.0",
        f"https://github.com/acme/provisioner/commit/{SHA}",
        f"git+https://github.com/acme/provisioner.git@{SHA}",
    ],
)
def test_a_reference_as_people_paste_it(typed):
    assert str(action_ref.read_ref(typed)) == f"acme/provisioner@{SHA}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as pip does, with the record of where it came from."""

    def install(origin):
        package, record = tmp_path / "site/provisioner", tmp_path / "site/provisioner-1.dist-info"
        for folder in (package, record):
            folder.mkdir(parents=True)
        (package / "__init__.py").write_text("first")
        (record / "METADATA").write_text("Name: provisioner\n")
        (record / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.setattr(action_ref, "PACKAGE", package)

    return install


@pytest.fixture
def clone(tmp_path):
    clone = tmp_path / "a clone"
    (clone / "provisioner").mkdir(parents=True)
    (clone / "provisioner/__init__.py").write_text("first")
    (clone / "action.yml").write_text("")
    git(clone, "init")
    git(clone, "remote", "add", "origin", "https://github.com/acme/provisioner.git")
    return clone


@pytest.mark.parametrize(
    "url", ["https://github.com/acme/provisioner", "ssh://git@github.com/acme/provisioner.git"]
)
def test_an_install_from_git_knows_its_commit(install, url):
    install({"url": url, "vcs_info": {"vcs": "git", "commit_id": SHA}})
    assert str(action_ref.installed_ref()) == f"acme/provisioner@{SHA}"


def test_an_install_from_a_clone_uses_its_commit_only_while_that_is_the_same_code(install, clone):
    install({"url": clone.as_uri(), "dir_info": {}})
    commit = commit_all(clone)
    assert str(action_ref.installed_ref()) == f"acme/provisioner@{commit}"
    (clone / "provisioner/__init__.py").write_text("second")
    commit_all(clone)
    assert action_ref.installed_ref() is None


def test_a_project_that_holds_a_copy_is_not_taken_for_the_action(clone, monkeypatch):
    monkeypatch.setattr(action_ref, "PACKAGE", clone / "provisioner")
    commit = commit_all(clone)
    assert action_ref.installed_ref().commit == commit
    (clone / "action.yml").unlink()
    commit_all(clone)
    assert action_ref.installed_ref() is None


def test_a_wheel_does_not_know_and_init_says_what_to_give(install, project):
    install({"url": "file:///downloads/provisioner.whl", "archive_info": {}})
    assert "Give --action OWNER/REPO@SHA" in project.init("--yes", action=None).stderr
    assert project.changes == []
