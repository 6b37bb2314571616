"""Data for the job, and how it is laid out on the nodes."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from fastgpu_airflow.specs.base import Spec, Words
from fastgpu_airflow.specs.job import Location


def _plain_patterns(value: object) -> object:
    """Each of these would match nothing, and an exclusion would then fail in silence."""
    for text in value if isinstance(value, list | tuple) else [value]:
        if isinstance(text, str):
            if re.search(r"\{[^}]*,[^}]*\}", text):
                raise ValueError(f"{text!r}: braces are not expanded; list each pattern")
            if re.search(r"\\[\w*]", text):
                raise ValueError(f"{text!r}: separate folders with '/'")
            if re.search(r"^!|://|(^|/)\.\./", text) or not text.strip("/. "):
                raise ValueError(f"{text!r}: write a pattern below the input, such as *.jpg or train/")
    return value


_Patterns = Annotated[Words, BeforeValidator(_plain_patterns)]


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
