"""A sandbox's files."""

import io
import os
import subprocess

import pytest
from offshoot import ControllerError, OffshootError, _tar


def test_files_are_written_listed_moved_and_removed(guest):
    files, odd = guest.files, "/tmp/listed/a b+c&d#é%20"

    info = files.write(odd, "é\r\n", mode=0o600, user="nobody")

    assert (info["size"], info["mode"], info["owner"]) == (4, "600", "nobody")
    assert files.read(odd) == "é\r\n"
    assert [entry["path"] for entry in files.list("/tmp/listed")] == [odd]
    assert files.mkdir("/tmp/listed/sub")["kind"] == "dir"
    files.move(odd, "/tmp/listed/sub/b")
    assert (files.exists(odd), files.exists("/tmp/listed/sub/b")) == (False, True)
    files.write_archive("/tmp/unpacked", b"".join(files.read_archive("/tmp/listed/sub")))
    assert guest.commands.run("find /tmp/unpacked -type f | xargs cat").stdout == "é\r\n"
    files.remove("/tmp/listed")
    with pytest.raises(ControllerError) as refusal:
        files.stream(odd)
    assert refusal.value.status == 404


def test_a_file_is_copied_in_and_out(guest, tmp_path):
    data, local = os.urandom(3 << 20), tmp_path / "local"
    local.write_bytes(data)
    local.chmod(0o750)

    assert guest.files.upload(local, "/tmp/copied")["mode"] == "750"
    local.write_bytes(b"old")
    with pytest.raises(ControllerError):
        guest.files.download("/tmp/absent", local)
    assert local.read_bytes() == b"old"
    guest.files.download("/tmp/copied", local)

    assert local.read_bytes() == data
    assert list(tmp_path.iterdir()) == [local]


def test_a_write_whose_source_fails_changes_nothing(guest):
    def failing():
        yield b"half"
        raise KeyError

    guest.files.write("/tmp/whole", b"")
    with pytest.raises(KeyError):
        guest.files.write("/tmp/whole", failing())

    assert guest.files.read_bytes("/tmp/whole") == b""


def test_a_folder_is_merged_in_and_out(guest, tmp_path):
    source, copy, deep = tmp_path / "source", tmp_path / "copy", "é" * 70 + "/tool"
    (source / deep).parent.mkdir(parents=True)
    (source / deep).write_bytes(b"\0" * 513)
    (source / deep).chmod(0o750)
    (source / "empty").mkdir()
    (source / "python").symlink_to("/usr/bin/python3")
    os.mkfifo(source / "pipe")
    guest.files.write("/tmp/folder/there", "")
    copy.mkdir()
    (copy / "here").touch()

    guest.files.upload(source, "/tmp/folder")
    guest.files.download("/tmp/folder", copy)

    assert set(os.listdir(copy)) == {"here", "there", "empty", "python", "é" * 70}
    assert ((copy / deep).read_bytes(), (copy / deep).stat().st_mode & 0o777) == (
        b"\0" * 513,
        0o750,
    )
    assert os.readlink(copy / "python") == "/usr/bin/python3"


@pytest.mark.parametrize("name", ["top/link/escaped", "top/../escaped", "top//escaped"])
def test_a_guests_tar_writes_nothing_outside_the_folder(name, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    entries = [_tar.Entry.of_path("top/link", tmp_path / "link"), _tar.Entry.of_bytes(name, b"x")]

    with pytest.raises((OffshootError, NotADirectoryError)):
        _tar.unpack(io.BytesIO(b"".join(_tar.pack(entries))), tmp_path / "copy")

    assert sorted(os.listdir(tmp_path)) == ["copy", "link"]


@pytest.mark.parametrize("form", ["gnu", "pax"])
def test_a_small_tar_of_a_guests_does_not_become_a_large_file(form, tmp_path):
    (tmp_path / "top").mkdir()
    with (tmp_path / "top/holes").open("wb") as file:
        file.truncate(1 << 20)
    tar = subprocess.check_output(["tar", "-cS", "--format", form, "top"], cwd=tmp_path)

    with pytest.raises(OffshootError, match="sparse entry"):
        _tar.unpack(io.BytesIO(tar), tmp_path / "copy")

    assert os.listdir(tmp_path / "copy") == []
