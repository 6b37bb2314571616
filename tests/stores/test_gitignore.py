"""The code folder, compared with what git itself would add."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.stores.base import Vantage
from fastgpu_airflow.stores.file import CodeSource
from tests.transfers import write

NAMES = ["f", "g.py", ".h", "é", "s ", "#n", "!n", "[a]", "7"]
FOLDERS = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/"]
WORDS = [
    *("a", "b", "f", "g.py", "link", "*", "**", "***", "*.py", "?", "??", ".*", "é", "s\\ ", "s ", "\\#n"),
    *("#n", "\\!n", "[a]", "\\[a]", "[!a]", "[a-f]", "[f-a]", "[]a]", "[[:digit:]]", "[a", "f\\", "**f"),
]
lines = st.builds(
    lambda start, words, end: start + "/".join(words) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(st.sampled_from(WORDS[:7]) | st.sampled_from(WORDS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "  ", "\r"]),
)


def sent(folder, output=None):
    return sorted(item["path"] for item in CodeSource(folder, Vantage.THIS_MACHINE, output).items())


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", *args], cwd=folder, env=env, check=True, capture_output=True).stdout


@settings(max_examples=150)
@given(st.fixed_dictionaries({folder: st.lists(lines, max_size=4) for folder in ("", "a/", "a/b/")}))
@example({"": ["*", "!*/", "!*.py"]})
@example({"": ["f", "!a"], "a/": ["!b/"]})
@example({"": ["a/**", "!a/g.py", "link/"]})
@example({"": ["\ufefff\r", "b/\r"]})
def test_the_code_folder_is_what_git_would_add(rules):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        write(root, {folder + file: "x" for folder in FOLDERS for file in NAMES} | {"link": Path("a")})
        write(root, {folder + ".gitignore": "\n".join(text) for folder, text in rules.items()})
        git(root, "init", "--quiet", "--template=")
        listed = git(root, "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")

        assert sent(root) == sorted(map(os.fsdecode, listed.split(b"\0")[:-1]))


def test_rules_from_higher_up_in_the_repository_apply(tmp_path):
    write(tmp_path, {".gitignore": "a.py", "repo/.git/HEAD": "", "repo/.gitignore": "*.pt\n/src/data"})
    write(tmp_path / "repo/src", {"a.py": "", "model.pt": "", "data/x": "", "lib/data": ""})

    assert sent(tmp_path / "repo/src") == ["a.py", "lib/data"]


@pytest.mark.parametrize("rule", ["*", "build/", "/build/src"])
def test_a_folder_that_its_repository_ignores_is_sent_under_its_own_rules(tmp_path, rule):
    write(tmp_path, {".git/HEAD": "", ".gitignore": f"{rule}\n*.py"})
    write(tmp_path / "build/src", {"a.py": "", "b.tmp": "", ".gitignore": "*.tmp"})

    assert sent(tmp_path / "build/src") == [".gitignore", "a.py"]


def test_virtual_environments_caches_and_the_output_stay_behind(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "env/pyvenv.cfg", "__pycache__/a.pyc", ".git/HEAD", "out/x"], ""))

    assert sent(tmp_path, output=str(tmp_path / "out")) == ["a.py"]


def test_rules_saved_by_powershell_are_refused_rather_than_passed_over(tmp_path):
    write(tmp_path, {".gitignore": ".env\r\n".encode("utf-16"), ".env": "KEY=1"})

    with pytest.raises(ConfigError, match=r"\.gitignore seems to be UTF-16.*save it as UTF-8"):
        sent(tmp_path)
