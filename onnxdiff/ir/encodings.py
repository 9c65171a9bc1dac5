"""How numbers are held: an element type, and the scales that go with it."""

from enum import Enum, StrEnum, auto
from functools import cache
from typing import NamedTuple

from onnxdiff.inspection.dtypes import DType
from onnxdiff.words import dtype_name


class Grade(StrEnum):
    """How much an encoding loses, from least to most."""

    FULL = "full"  # 32 bits or more
    HALF = "half"  # float16 and bfloat16
    COARSE = "coarse"  # integer codes, and floats of 8 bits or fewer

    @staticmethod
    def coarsest(*grades: Grade) -> Grade:
        return max(grades, key=list(Grade).index, default=Grade.FULL)


class Scales(Enum):
    NONE = auto()
    PER_TENSOR = auto()
    PER_CHANNEL = auto()
    PER_BLOCK = auto()
    DYNAMIC = auto()  # measured on the whole tensor, at each run


class Encoding(NamedTuple):
    dtype: DType
    scales: Scales = Scales.NONE
    block: int = 0
    codebook: str | None = None  # the name of a table of 16 values that the codes point into
    saturates: bool = True

    @property
    @cache  # noqa: B019 - there are few encodings, and they are asked about for every weight
    def element(self) -> str:
        """Such as "float16", "int8" or "nf4"."""
        return self.codebook or dtype_name(self.dtype.name)

    @property
    def bits(self) -> int:
        return 4 if self.codebook else self.dtype.bits

    @property
    @cache  # noqa: B019
    def grade(self) -> Grade:
        if self.bits >= 32 or not (self.dtype.is_float or self.dtype.is_integer):
            return Grade.FULL
        return Grade.HALF if self.dtype.is_float and self.bits == 16 else Grade.COARSE

    @cache  # noqa: B019
    def __str__(self) -> str:
        scales = {
            Scales.PER_CHANNEL: " per channel",
            Scales.PER_BLOCK: f" per block of {self.block}",
            Scales.DYNAMIC: " dynamic",
        }
        return self.element + scales.get(self.scales, "") + " unsaturated" * (not self.saturates)
