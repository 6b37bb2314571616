import pytest

from tests.clouds.support import without_machines


@pytest.fixture
def ecs(tmp_path, api_emulator, monkeypatch):
    return without_machines(tmp_path, api_emulator, monkeypatch)


@pytest.fixture
def cloud(api_emulator):
    return api_emulator
