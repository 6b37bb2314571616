import hashlib

import pytest

from fastgpu_airflow.agent import sinks, upload
from fastgpu_airflow.agent.files import walk
from fastgpu_airflow.agent.upload import Outgoing, Uploader
from tests.transfers import no_relay, read, write


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Sends the file `x`, which `then` replaces after the scan. Returns its entry and the keys put."""
    monkeypatch.setattr(upload, "PART_BYTES", 4)
    uploader, puts, put = Uploader(no_relay), [], sinks.put
    uploader.grant = {"folder": str(tmp_path / "store")}
    monkeypatch.setattr(sinks, "put", lambda grant, key, *rest: puts.append(key) or put(grant, key, *rest))

    def send(data, then=None):
        write(tmp_path, {"node/x": data})
        (found,), entries = walk(tmp_path / "node"), [None]
        write(tmp_path, {} if then is None else {"node/x": then})
        puts.clear()
        uploader.send([Outgoing(found, tmp_path / "node/x", "x", "parts/")], lambda _, e: entries.append(e))
        return entries[-1], puts

    return send


def joined(tmp_path, entry):
    return [read(tmp_path / "store")[key] for key, _ in entry["parts"]]


def test_a_small_file_goes_straight_to_its_key(send):
    entry, puts = send("abcd")

    assert (puts, entry["size"], entry["sha256"]) == (["x"], 4, hashlib.sha256(b"abcd").hexdigest())


def test_a_file_that_grows_sends_only_its_new_parts(send, tmp_path):
    send("0123456789")
    entry, puts = send("0123456789abc")

    assert joined(tmp_path, entry) == [b"0123", b"4567", b"89ab", b"c"]
    assert sorted(puts) == sorted(key for key, _ in entry["parts"][2:])
    assert entry["sha256"] == hashlib.sha256(b"0123456789abc").hexdigest()


def test_parts_grow_so_that_a_store_can_join_them_all(send, monkeypatch):
    monkeypatch.setattr(upload, "_MAX_PARTS", 3)

    assert [size for _, size in send("x" * 12)[0]["parts"]] == [4, 4, 4]
    assert [size for _, size in send("x" * 13)[0]["parts"]] == [8, 5]


@pytest.mark.parametrize("data", ["abcd", "0123456789"])
def test_a_file_that_shrinks_underfoot_is_left_out(send, tmp_path, data):
    assert send(data, then="a")[0] is None
    assert read(tmp_path / "store") == {}


def test_a_part_that_changes_between_hashing_and_sending_is_not_stored(send, tmp_path, monkeypatch):
    put = sinks.put

    def rewrite_and_put(grant, key, blocks, size, *rest):
        if size == 4:
            with (tmp_path / "node/x").open("r+b") as file:
                file.write(b"XXXX")
        return put(grant, key, blocks, size, *rest)

    monkeypatch.setattr(sinks, "put", rewrite_and_put)

    assert send("01234")[0] is None
    assert list(read(tmp_path / "store").values()) == [b"4"]
