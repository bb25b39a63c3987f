"""Which frozen encoders teach, and what is known of each."""

import re
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from pcam.settings import Settings

# Other text in a configuration can make the libraries fetch or import something.
_TEXT_KEYS = re.compile(r"model_type|(hidden|mlp|pooler)_act|layer_type|global_pool")


class TeacherSettings(Settings):
    encoders: list[str] = Field(min_length=1)
    """Hub names or local folders, in the format of Transformers or timm."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """What to call a class in place of its name."""
    patches: str | None = None
    """A ViT of Transformers, whose patches count as far as given target labels bear them out."""

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if len(set(self.encoders)) < len(self.encoders):
            raise ValueError("'encoders' has the same entry twice. Remove one.")
        return self


class EncoderCard(Settings):
    """All that is needed to build an encoder again without the network, bar its weights."""

    name: str
    revision: str
    """The hub's commit, or a digest of a local folder's files."""
    library: Literal["transformers", "timm"]
    architecture: str = Field(pattern=r"^[\w-]+$")
    options: dict[str, JsonValue]
    size: PositiveInt
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    reads_text: bool = False
    patches: bool = False
    """Whether it gives the object's patches in place of the whole image's feature."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if unsafe := sorted(self.options.keys() - plain_options(self.options).keys()):
            raise ValueError(f"the option '{unsafe[0]}' could name code, and is refused.")
        return self


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options that only give a network's shape."""

    def is_numbers(value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_numbers, value))
        return isinstance(value, int | float | None)

    def is_plain(key: str, value: object) -> bool:
        if key.startswith(
            ("_", "pretrained", "use_pretrained", "use_timm", "trust", "use_kernels")
        ):
            return False
        return is_numbers(value) or bool(_TEXT_KEYS.fullmatch(key) and str(value).isidentifier())

    return {key: value for key, value in options.items() if is_plain(key, value)}
