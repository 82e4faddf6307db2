"""What is saved and restored, with the real restic and a real S3 service."""

import itertools
import os
import shutil
import signal

import pytest

from provisioner.runtime.threads import gather
from tests.rig.caches import IN_A_PULL, CacheMachine
from tests.rig.minio import BUCKET

pytestmark = [pytest.mark.slow, pytest.mark.moto, pytest.mark.usefixtures("with_the_role")]


@pytest.fixture
def machine(steps, minio, tmp_path):
    numbers = itertools.count()
    return lambda **given: CacheMachine(steps, tmp_path / f"machine-{next(numbers)}", **given)


def saved(machine, **files):
    writer = machine()
    writer.restore()
    for name, data in files.items():
        (writer.cache / name).write_bytes(data)
    assert writer.save() == ""
    return writer


def contents(folder):
    def about(path):
        facts = path.lstat()
        inside = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return facts.st_mode, facts.st_mtime_ns, path.is_dir() or facts.st_nlink, inside

    return {str(path.relative_to(folder)): about(path) for path in folder.rglob("*")}


def keys(minio):
    return [item["Key"] for item in minio.s3.list_objects_v2(Bucket=BUCKET)["Contents"]]


def test_links_modes_and_times_survive_and_no_link_is_followed(machine, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("secret")
    first = machine()
    assert "the default branch has saved nothing lately" in first.restore()
    (blobs := first.cache / "hub/blobs").mkdir(parents=True)
    (blobs / "a\n*'b").write_bytes(os.urandom(3_000_000))
    (tool := first.cache / "-tool").write_text("#!/bin/sh")
    tool.chmod(0o751)
    os.utime(tool, ns=(1, 1_234_567_890_123_456_789))
    os.link(tool, blobs / "twin")
    (first.cache / "hub/model").symlink_to("blobs/twin")
    (first.cache / "out").symlink_to(outside)
    assert first.save() == ""
    assert "saved 0.00 GB in" in first.notes

    second = machine(env=IN_A_PULL)
    assert second.restore() == ""
    assert contents(second.cache) == contents(first.cache)

    third = machine(env=IN_A_PULL)
    third.cache.mkdir()
    (third.cache / "hub").symlink_to(outside)
    (third.cache / "out").mkdir()
    (third.cache / "-tool").write_text("the image's")
    assert third.restore() == ""
    assert [path.name for path in outside.iterdir()] == ["secret"]
    assert (list((third.cache / "out").iterdir()), (third.cache / "-tool").read_text()) == (
        [],
        "the image's",
    )


def test_an_unchanged_folder_and_a_readers_changes_send_nothing(machine, minio):
    saved(machine, a=b"a")
    writer, reader = machine(), machine(env=IN_A_PULL)
    before = keys(minio)
    assert writer.restore() + reader.restore() == ""
    (reader.cache / "b").touch()
    assert (writer.save() + reader.save(), keys(minio)) == ("", before)
    assert "nothing to save" in writer.notes


def test_two_machines_save_at_once_and_the_next_gets_one_of_them_whole(machine, minio):
    writers = [machine(), machine()]
    for number, writer in enumerate(writers):
        writer.restore()
        (writer.cache / str(number)).write_bytes(os.urandom(20_000_000))
    assert gather(lambda writer: writer.save(), writers) == ["", ""]
    reader = machine(env=IN_A_PULL)
    assert reader.restore() == ""
    assert contents(reader.cache) in [contents(writer.cache) for writer in writers]
    assert not any("/locks/" in key for key in keys(minio))


@pytest.mark.parametrize("part", ["/data/", "/index/", "/snapshots/", "/config"])
def test_a_damaged_cache_leaves_the_folder_empty(machine, minio, part):
    saved(machine, large=os.urandom(3_000_000), small=b"small")
    for key in (key for key in keys(minio) if part in key):
        data = bytearray(minio.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        if part != "/data/" or len(data) > 1_000_000:
            data[len(data) // 2] ^= 1
            minio.s3.put_object(Bucket=BUCKET, Key=key, Body=bytes(data))
    reader = machine(env=IN_A_PULL, BOOT_S=12)
    assert "~/.cache: it starts cold, since " in reader.restore()
    assert contents(reader.cache) == {}


def test_a_store_that_hangs_is_given_up(machine, minio):
    saved(machine, a=b"a")
    reader = machine(env=IN_A_PULL, BOOT_S=2)
    minio.process.send_signal(signal.SIGSTOP)
    assert "it starts cold, since the store was too slow" in reader.restore()


def test_a_login_and_a_file_that_is_still_being_written_are_left_out(machine):
    writer = machine()
    writer.restore()
    (writer.cache / "huggingface").mkdir()
    for name in ("huggingface/token", "huggingface/kept", "half x"):
        (writer.cache / name).touch()
    with (writer.cache / "half [x]").open("w"), (writer.cache / "huggingface/kept").open():
        assert writer.save() == ""
    (reader := machine(env=IN_A_PULL)).restore()
    assert sorted(contents(reader.cache)) == ["half x", "huggingface", "huggingface/kept"]


def test_a_folder_past_the_limit_is_not_saved(machine, minio):
    (writer := machine()).restore()
    (writer.cache / "large").touch()
    os.truncate(writer.cache / "large", 51 * 10**9)
    assert "it was not saved, since it has 51.00 GB, and the limit is 50 GB" in writer.save()
    assert not any("/snapshots/" in key for key in keys(minio))


def test_a_folder_that_becomes_a_link_or_holds_the_home_is_not_saved(machine, minio):
    swapped, wide = machine(), machine()
    swapped.restore()
    shutil.rmtree(swapped.cache)
    swapped.cache.symlink_to(swapped.home)
    assert "the job has moved or removed it" in swapped.save()
    wide.cache.symlink_to(wide.home)
    assert f"it is not cached, since it holds {wide.home}" in wide.restore()
    wide.save()
    assert not any("/snapshots/" in key for key in keys(minio))


def test_of_jobs_side_by_side_only_the_last_saves(machine):
    (writer := machine()).restore()
    (writer.cache / "a").touch()
    writer.run("begin", "1")
    writer.run("begin", "2")
    writer.save()
    assert "Nothing was saved, since a job on this machine" in writer.notes
    writer.run("end", "2")
    assert machine(env=IN_A_PULL).restore() == ""
