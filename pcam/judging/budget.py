"""The most that the recommended model may cost."""

from typing import Annotated

from pydantic import Field

from pcam.judging.metrics import Cost
from pcam.settings import Settings

_Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)] | None


class Budget(Settings):
    max_ms: _Limit = None
    max_mb: _Limit = None

    def __str__(self) -> str:
        limits = {"ms an image": self.max_ms, "MB": self.max_mb}
        return " and ".join(f"{value:g} {unit}" for unit, value in limits.items() if value)

    def allows(self, cost: Cost) -> bool:
        both = (cost.milliseconds, self.max_ms), (cost.megabytes, self.max_mb)
        return all(limit is None or value <= limit for value, limit in both)
