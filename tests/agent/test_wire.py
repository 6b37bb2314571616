import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent import wire


@given(st.binary(), st.binary())
def test_any_file_name_and_blob_survive_the_wire(name, blob):
    message = {"path": name.decode(errors="surrogateescape")}
    data = wire.encode(message, blob)

    text_length, blob_length = wire.lengths(data[: wire.HEADER.size])
    body = data[wire.HEADER.size :]
    assert (json.loads(body[:text_length]), body[text_length:], blob_length) == (message, blob, len(blob))


def test_stray_text_is_not_taken_for_a_huge_message():
    with pytest.raises(ConnectionError, match="does not speak the agent's protocol"):
        wire.lengths(b"Welcome!")


def test_a_refusal_says_whether_trying_again_can_help():
    assert wire.refusal(1, wire.AgentError("no", permanent=True)) == {
        "id": 1,
        "error": "no",
        "permanent": True,
    }
    assert wire.refusal(2, OSError("later")) == {"id": 2, "error": "later", "permanent": False}
