import gzip
import io
import os
import random
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent.archives import Unpacking
from fastgpu_airflow.agent.wire import AgentError
from tests.transfers import read, write


def tar(*members, mode="w"):
    """Each is a name and its bytes, a `Path` for a link, text for a hard link, or None for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o4777 if name.endswith(".sh") else 0o400
            if isinstance(content, bytes):
                info.size = len(content)
            else:
                kinds = {type(Path()): tarfile.SYMTYPE, str: tarfile.LNKTYPE, type(None): tarfile.DIRTYPE}
                info.type, info.linkname = kinds[type(content)], str(content or "")
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return buffer.getvalue()


def zipped(*members, system=3):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            info = zipfile.ZipInfo(name)
            info.create_system = system
            info.external_attr = (0o120777 if isinstance(content, Path) else 0o100644) << 16
            archive.writestr(info, os.fsencode(content))
    return buffer.getvalue()


def unpack(folder, files):
    write(folder / "packed", files)
    Unpacking(folder / "packed", folder / "node/data").run()
    return read(folder / "node/data")


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.TGZ", "w:gz"), ("a.tar.xz", "w:xz")])
def test_a_tar_gives_its_files_links_and_folders(tmp_path, name, mode):
    members = [("./", None), ("d/x", b"old"), ("d/x", b"x"), ("run.sh", b""), ("same", "d/x"), ("e", None)]

    found = unpack(tmp_path, {name: tar(*members, ("d/up", Path("../same")), mode=mode)})

    assert found == {"d/x": b"x", "run.sh": b"", "same": b"x", "d/up": Path("../same")}
    assert [(tmp_path / "node/data" / name).stat().st_mode & 0o7700 for name in ("run.sh", "same", "e")] == [
        0o700,
        0o600,
        0o700,
    ]


def test_zips_from_windows_and_macos_give_what_unzip_would(tmp_path):
    unflagged = zipped(("ab", b"2"), ("__MACOSX/._ab", b"junk"), ("l", Path("d"))).replace(
        b"ab", "é".encode()
    )
    files = {"w.zip": zipped(("d\\数据", b"1"), system=0), "m.zip": unflagged, "._m.zip": b"junk"}

    assert unpack(tmp_path, files) == {"d/数据": b"1", "é": b"2", "l": Path("d"), "._m.zip": b"junk"}


def test_two_archives_may_share_a_file_only_if_it_is_the_same(tmp_path):
    files = {"a.tar": tar(("LICENSE", b"1")), "b.zip": zipped(("LICENSE", b"1"))}
    assert unpack(tmp_path, files) == {"LICENSE": b"1"}

    with pytest.raises(AgentError, match=r"and 'c\.tar' both hold 'LICENSE', and differ"):
        unpack(tmp_path, {"a.tar": tar(), "c.tar": tar(("LICENSE", b"2"))})


TWO = tar(("a", b"1"), ("b", random.Random(0).randbytes(2000)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.tar", TWO[:1024], "cut short"),
        ("x.tar", TWO[:2000], "unexpected end"),
        ("x.tar", TWO[:1024] + b"?" + TWO[1025:], "damaged"),
        ("x.tar", TWO + TWO, "several archives were joined"),
        ("x.tgz", gzip.compress(TWO, mtime=0)[:-8] + bytes(8), "CRC check failed"),
        ("x.tar", b"<html>Sign in</html>", "could not be opened"),
        ("x.zip", zipped(("a", b"hello")).replace(b"hello", b"jello"), "Bad CRC"),
        ("x.zip", zipped(("../a", b"1")), "would lie outside"),
        ("x.tar", tar(("/etc/a", b"1")), "would lie outside"),
        ("x.tar", tar(("a", "../../packed/x.tar")), "would lie outside"),
        ("x.tar", tar(("a", Path("/"))), "a link that leads outside"),
        ("x.tar", tar(("a", Path()), ("b", Path("a/.."))), "a link that leads outside"),
        ("x.tar", tar(("a", Path("..")), ("a/b", b"1")), "the link 'a' cannot be unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_unsafe_archive_is_named(tmp_path, name, content, message):
    with pytest.raises(AgentError, match=message) as refusal:
        unpack(tmp_path, {name: content})

    assert refusal.value.permanent


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(PATHS, st.one_of(st.just(b"x"), st.none(), PATHS, PATHS.map(Path))), max_size=5))
def test_no_archive_touches_anything_outside_its_folder(tmp_path_factory, members):
    folder = tmp_path_factory.mktemp("unpack")
    write(folder, {"node/a": b"mine"})

    with suppress(AgentError):
        unpack(folder, {"x.tar": tar(*members)})

    outside = {path: content for path, content in read(folder).items() if not path.startswith("node/data/")}
    assert outside == {"node/a": b"mine", "packed/x.tar": tar(*members)}
    assert (folder / "node/a").stat().st_nlink == 1
