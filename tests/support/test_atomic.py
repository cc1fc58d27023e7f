"""A file is replaced whole or left as it was."""

import errno

import pytest

from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError


def write(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


def test_a_new_file_gets_its_folders_and_ordinary_permissions(tmp_path):
    plain, target = tmp_path / "plain", tmp_path / "a" / "b é" / "run.vtu"
    plain.touch()
    with replacing(target) as draft:
        assert draft.suffix == ".vtu"
        draft.write_text("new")
        assert not target.exists()
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), InputError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, seen):
    target = tmp_path / "run.npz"
    target.write_text("old")
    with pytest.raises(seen), replacing(target) as draft:
        draft.write_text("ne")
        raise failure
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_link_is_written_through_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    mode = target.stat().st_mode
    link.symlink_to(target)
    write(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode) == ("new", mode)


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    write("~/run.txt", "new")
    assert (tmp_path / "run.txt").read_text() == "new"


@pytest.mark.parametrize("name", ["folder", "file/run.txt"])
def test_an_impossible_target_is_named(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=name.split("/")[0]):
        write(tmp_path / name, "new")
