"""Whole numbers that may be given as `auto`."""

from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

# What such a key holds until budget.py has found its number. No key takes it as a number.
AUTO = -1


@dataclass(frozen=True)
class OrAuto:
    """In `Annotated[int, OrAuto(1)]`: a number in this range, or `auto`."""

    least: int
    most: int | None = None

    def __get_pydantic_core_schema__(
        self, _source: Any, _handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(
            lambda value, as_number: AUTO if _is_auto(value) else as_number(value),
            core_schema.int_schema(ge=self.least, le=self.most),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value: "auto" if value == AUTO else value
            ),
        )

    def __get_pydantic_json_schema__(
        self, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"anyOf": [handler(schema), {"const": "auto"}]}


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"
