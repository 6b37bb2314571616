import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent.recorder import SECRET_NAMES, Masker, Recorder


def secret_env(*values):
    env = {f"S{n}": value for n, value in enumerate(values)}
    return {**env, SECRET_NAMES: " ".join(env)}


@given(
    secrets=st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=3),
    pieces=st.lists(st.text("ab\n", max_size=7)),
)
def test_masking_does_not_depend_on_how_the_stream_is_cut(secrets, pieces):
    masker = Masker(secret_env(*secrets))
    masked = b"".join(masker.feed(piece.encode()) for piece in pieces) + masker.feed(b"", last=True)

    assert masked == Masker(secret_env(*secrets)).feed("".join(pieces).encode(), last=True)
    assert not any(secret.encode() in masked for secret in secrets)


def test_each_line_of_a_secret_is_masked_unless_it_is_too_short_to_be_one():
    masker = Masker(secret_env('{\n  "key": "a+b"\n}', "pass", "password"))
    assert masker.feed(b'{ "key": "a+b" } password.\n') == b"{ *** } ***.\n"


def test_only_what_may_begin_a_secret_is_held_back():
    assert Masker(secret_env("hunter2")).feed(b"50% hun") == b"50% "


def test_writing_to_dev_stderr_does_not_empty_the_log(tmp_path):
    recorder = Recorder(tmp_path / "pipe", tmp_path / "log", {})
    script = "echo one; echo two > /dev/stderr; printf three"
    subprocess.run(["bash", "-c", script], stdout=recorder.writer, stderr=recorder.writer, check=True)
    recorder.finish()
    assert (tmp_path / "log").read_text() == "one\ntwo\nthree"


def test_a_process_that_lives_on_can_still_print(tmp_path):
    recorder = Recorder(tmp_path / "pipe", tmp_path / "log", {})
    daemon = os.dup(recorder.writer)
    recorder.finish()
    with os.fdopen(daemon, "wb") as output:
        assert output.write(bytes(4 << 20)) == 4 << 20
    assert (tmp_path / "log").read_bytes() == b""
