"""The base of the JSON files that pass between stages."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pcam.errors import UserError
from pcam.files import read_json, write_json


class Record(BaseModel):
    """A record may name only the fields of a file that its readers need."""

    VERSION: ClassVar[int] = 1
    model_config = ConfigDict(frozen=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path, cls.VERSION))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise UserError(
                f"{path} is damaged: its '{field}' is missing or wrong. Run `dvc repro`."
            ) from None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(exclude_unset=True), self.VERSION)
