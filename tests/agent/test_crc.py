from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent.crc import combine, crc64


def test_the_checksum_is_crc_64_xz():
    assert crc64(b"123456789") == 0x995DC9BBDF1939FA


@given(st.binary(), st.binary(), st.integers(0, 100_000))
def test_the_checksums_of_two_pieces_give_that_of_the_whole(first, second, padding):
    second += bytes(padding)

    assert crc64(second, crc64(first)) == crc64(first + second)
    assert combine(crc64(first), crc64(second), len(second)) == crc64(first + second)
