"""Reading the YAML file that describes a run."""

import re
import time
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from fastgpu_airflow.specs.base import Spec
from fastgpu_airflow.specs.cluster import Cluster
from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.input import Input
from fastgpu_airflow.specs.job import Job
from fastgpu_airflow.specs.run import Run, cluster_name

_MAX_BYTES = 1 << 20


class _JobFile(Spec):
    name: str | None = None
    cluster: Cluster
    job: Job
    inputs: dict[str, Input] = {}
    output: str


class _Loader(yaml.SafeLoader):
    """Keeps values as they were typed, so that `3.10`, `0755` and `no` reach the job unchanged."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":merge", ":null"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load(path: Path, deployment: str) -> Run:
    """The same file and output always name the same cluster, so a command that was killed can carry on."""
    try:
        file = _JobFile.parse(_document(path))
        fields = {name: value for name, value in file if name != "name"}
        identity = {"name": "unnamed", "origin": {"deployment": deployment}, "generation": str(time.time())}
        run = Run.parse({**fields, **identity, "eager": True}).relative_to(path.absolute().parent)
    except ConfigError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None
    label = unicodedata.normalize("NFC", file.name or path.stem)
    return run.model_copy(
        update={"name": cluster_name(label, deployment, label, str(run.output).rstrip("/"))}
    )


def _document(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ConfigError("it is larger than 1 MiB, so it is no job file")
        documents = [document for document in yaml.load_all(data, _Loader) if document]
    except OSError as error:
        raise ConfigError(str(error.strerror)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"line {line}: {_plainly(str(error.problem), data)}") from None
    except yaml.YAMLError:
        raise ConfigError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, KeyError):
        raise ConfigError("a value does not fit its `!!` tag") from None
    except RecursionError:
        raise ConfigError("it is nested too deeply") from None
    if len(documents) != 1:
        raise ConfigError("it holds several YAML documents" if documents else "it is empty")
    return documents[0]


def _plainly(problem: str, data: bytes) -> str:
    """Names what an editor hides, or pasting from a web page brings along."""
    if "'\\t'" in problem:
        return "indent with spaces, not tabs"
    if re.search("alphabetic or numeric|undefined alias", problem):
        return "quote a value that starts with * or &"
    if "'`'" in problem:
        return "remove the Markdown backticks, or quote the value"
    if "\N{NO-BREAK SPACE}".encode() in data:
        return f"{problem}; the file has no-break spaces, which YAML does not take for spaces"
    return problem
