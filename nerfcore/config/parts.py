"""One of the jobs among which a stage of a large scene is split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from nerfcore.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(\d+)-of-(\d+)", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"--part {text}", "names no part", "Write it as 3-of-8")
        return cls(int(found[1]), int(found[2]))

    @classmethod
    def all(cls, count: int) -> list[Self]:
        return [cls(number + 1, count) for number in range(count)]

    def __str__(self) -> str:
        return f"{self.number}-of-{self.count}"

    def of(self, items: Sequence[T]) -> Sequence[T]:
        """Its even share, which may be empty."""
        start, stop = (len(items) * n // self.count for n in (self.number - 1, self.number))
        return items[start:stop]
