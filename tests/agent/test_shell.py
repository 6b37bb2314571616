import ast
import os
import subprocess
from pathlib import Path

import pytest

from fastgpu_airflow import agent
from fastgpu_airflow.agent import shell
from fastgpu_airflow.agent.home import Home


def run(tmp_path, text, **env):
    script = shell.write_script(tmp_path / "a script.sh", text)
    env = {"PATH": os.environ["PATH"], **env}
    return subprocess.run(["bash", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "failing",
    [
        "(exit 3)",
        "(exit 3) | cat",
        "echo | (exit 3) | cat",
        "f() { (exit 3); echo inside; }; f",
        "( (exit 3); echo inside )",
        "for i in 1 2; do (exit 3); echo inside; done",
        "x=$(exit 3)",
        "trap 'true' EXIT; (exit 3)",
        "yes | head -0; (exit 3)",
        "yes | head -0; f() { (exit 3); echo inside; }; f",
        "yes | head -0; ( (exit 3); echo inside )",
        "yes | (head -0; exit 3)",
    ],
)
def test_a_failure_anywhere_ends_the_script_with_its_code(tmp_path, failing):
    result = run(tmp_path, f"echo before\n{failing}\necho after")
    assert (result.returncode, result.stdout) == (3, "before\n")


@pytest.mark.parametrize("text", ["(exit 3) | yes | head -0", "sh -c 'kill -PIPE $$'"])
@pytest.mark.parametrize("earlier", ["", "yes | head -0; "])
def test_a_broken_pipe_hides_no_other_failure(tmp_path, earlier, text):
    assert run(tmp_path, earlier + text).returncode == 141


@pytest.mark.parametrize(
    "harmless",
    [
        "yes | head -0",
        "yes | cat | head -0",
        "set -e; yes | head -0",
        "set -u; yes | head -0",
        "x=$(yes | head -1)",
        "f() { yes | head -0; }; f",
        "( yes | head -0 )",
        "false || true",
        "if false; then true; fi",
        "set +e; false; code=$?; set -e; test $code = 1",
        "yes | head -0; set +e; false; true",
        "yes | head -0; x=$(false; echo)",
    ],
)
@pytest.mark.parametrize("rest", ["", "\necho after"])
def test_what_is_no_failure_at_a_prompt_is_none_here(tmp_path, harmless, rest):
    result = run(tmp_path, harmless + rest)
    assert (result.returncode, result.stdout, result.stderr) == (0, "after\n" if rest else "", "")


def test_bash_reports_the_line_number_that_the_user_wrote(tmp_path):
    assert "line 2: nonesuch: command not found" in run(tmp_path, "true\nnonesuch").stderr


def test_conda_activate_works_where_only_its_variables_were_inherited(tmp_path):
    (tmp_path / "etc/profile.d").mkdir(parents=True)
    (tmp_path / "etc/profile.d/conda.sh").write_text('conda() { echo "function $*"; }')
    result = run(tmp_path, "conda activate x", CONDA_EXE=f"{tmp_path}/bin/conda")
    assert result.stdout == "function activate x\n"


def test_the_job_overrides_the_login_which_overrides_our_defaults(tmp_path):
    login = {"PYTHONUNBUFFERED": "", "A": "login", "FASTGPU_OUTPUT_DIR": "of an outer run"}
    env = shell.job_environment(Home(tmp_path), login, {"A": "job"}, {})
    assert (env["PYTHONFAULTHANDLER"], env["PYTHONUNBUFFERED"], env["A"]) == ("1", "", "job")
    assert env["FASTGPU_OUTPUT_DIR"] == str(tmp_path / "output")


def test_the_agent_is_written_in_the_syntax_of_python_3_8():
    modules = list(Path(agent.__file__).parent.glob("*.py"))
    assert modules
    for module in modules:
        ast.parse(module.read_text(), module.name, feature_version=(3, 8))
