"""Data for the job, and how it is laid out on the nodes."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from fastgpu_airflow.specs.base import Spec
from fastgpu_airflow.specs.job import Location

# Each of these would match nothing, and an exclusion would then fail in silence.
_SLIPS = {
    r"\{[^}]*,[^}]*\}": "braces are not expanded; list each pattern",
    r"\\[\w*]": "separate folders with '/'",
    r"\s\*|/\s|\.\w+\s+\S+\.\w+$": "separate patterns with commas, or write ? for a space in a name",
    r"^!|://|(^|/)\.\./|^[/.]*$": "write a pattern below the input, such as *.jpg or train/",
}


def _patterns(value: object) -> object:
    """Commas separate patterns, except in brackets. Spaces do not, since names have them."""
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        return value
    found = (re.findall(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,\n])+", text) for text in texts)
    patterns = [pattern.strip() for pieces in found for pattern in pieces if pattern.strip()]
    for pattern in patterns:
        for slip, advice in _SLIPS.items():
            if re.search(slip, pattern):
                raise ValueError(f"{pattern!r}: {advice}")
    return patterns


_Patterns = Annotated[list[str], BeforeValidator(_patterns)]


class Input(Spec):
    """One entry of `inputs`. Its location alone may stand for it."""

    location: Annotated[Location, Field(min_length=1)]
    shard: bool = Field(False, description="Give each node its own part of the files, equal in size.")
    unpack: bool = Field(False, description="Replace tar and zip files with what they hold.")
    include: _Patterns = Field([], description="Take only files that match one of these, as in .gitignore.")
    exclude: _Patterns = Field([], description="Leave out files that match one of these.")

    def at(self, location: str) -> Self:
        return self.model_copy(update={"location": location})

    @model_validator(mode="before")
    @classmethod
    def _from_location(cls, fields: Any) -> Any:
        return {"location": fields} if isinstance(fields, str | os.PathLike) else fields

    @model_serializer(mode="wrap")
    def _briefly(self, serialize: SerializerFunctionWrapHandler) -> Any:
        has_options = self.shard or self.unpack or self.include or self.exclude
        return serialize(self) if has_options else self.location
