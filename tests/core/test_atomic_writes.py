import os
import stat

import pytest

import foveal as fv
from foveal.backends.records import Records
from foveal.core.drafts import Draft, drafting

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def test_the_old_file_stays_until_a_draft_is_committed(tmp_path):
    (target := tmp_path / "file").write_text("old")
    with Draft(tmp_path) as draft:
        draft.path.write_text("new")
        assert target.read_text() == "old"
        draft.commit(target)
    assert (target.read_text(), list(tmp_path.iterdir())) == ("new", [target])


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    (target := tmp_path / "photo.png").write_text("old")
    with pytest.raises(KeyboardInterrupt), drafting(target) as draft:
        draft.write_text("half")
        assert draft.suffix == ".png"
        raise KeyboardInterrupt
    assert (target.read_text(), list(tmp_path.iterdir())) == ("old", [target])


def test_a_folder_is_not_replaced(tmp_path):
    (target := tmp_path / "folder").mkdir()
    with pytest.raises(fv.InputError, match="cannot write"), drafting(target) as draft:
        draft.write_text("new")
    assert list(tmp_path.iterdir()) == [target]


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_users_file_keeps_its_permissions_and_its_link(mode, tmp_path, usual_umask):
    (target := tmp_path / "file").write_text("old")
    target.chmod(mode)
    (link := tmp_path / "link").symlink_to(target)
    with drafting(link) as draft:
        draft.write_text("new")
        assert not mode_of(draft) & ~mode, "nobody may read a draft who may not read the file"
    assert (link.is_symlink(), target.read_text(), mode_of(target)) == (True, "new", mode)


@posix_only
def test_new_files_follow_the_umask(tmp_path, usual_umask):
    with drafting(result := tmp_path / "new" / "result") as draft:
        draft.write_text("new")
    Records(tuning := tmp_path / "tuning.json", is_in_cache=False).add("key", {})
    assert mode_of(result) == mode_of(tuning) == 0o644
