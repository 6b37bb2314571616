"""Mistakes that would otherwise end in a green run and a bill."""

import pytest

from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.job import Job


async def test_a_setup_that_breaks_the_gpus_fails_before_the_job_starts(alibaba):
    run = alibaba.describe("echo training", nodes=1, setup="echo '[]' > /etc/gpus.json")

    manifest = await alibaba.whole(run)

    assert manifest["outcome"] == "setup_failed"
    assert "lists 0 of its 1 GPUs" in manifest["message"]
    assert "] training" not in alibaba.text
    assert (len(alibaba.emulator.history), alibaba.emulator.leaks()) == (1, [])


@pytest.mark.parametrize(
    ("command", "warned"),
    [
        ("echo x | tee model", True),
        ("echo x > $FASTGPU_OUTPUT_DIR/model", False),
        ("echo x > $FASTGPU_CHECKPOINT_DIR/model", False),
        ("false", False),
    ],
)
async def test_a_success_that_saved_nothing_is_pointed_out(local, command, warned):
    await local.whole(local.describe(command, nodes=1))

    assert ("wrote nothing to $FASTGPU_OUTPUT_DIR" in local.text) == warned


@pytest.mark.parametrize("folder", ["INPUT", "OUTPUT", "CHECKPOINT", "TENSORBOARD"])
@pytest.mark.parametrize("form", ["$%s/model", "--to=${%s}", "${%s:-.}"])
def test_an_env_value_that_counts_on_a_folder_being_expanded_is_refused(folder, form):
    name = f"FASTGPU_{folder}_DIR"

    with pytest.raises(ConfigError, match=rf"env\.OUT: .*use \${name} in the command"):
        Job(command="true", env={"OUT": form % name})


@pytest.mark.parametrize("value", ["$HOME", "FASTGPU_OUTPUT_DIR", "$FASTGPU_OUTPUT_DIRT"])
def test_other_env_values_are_left_as_they_are(value):
    assert Job(command="true", env={"OUT": value}).env == {"OUT": value}
