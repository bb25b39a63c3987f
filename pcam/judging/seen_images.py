"""The images whose labels a model has trained on. No score counts them, or copies of them."""

from collections.abc import Iterable

GIVEN_IMAGES = "given_images"
"""In a card's provenance: the hashes of the target images whose labels it trained on."""
SOURCE_IMAGES = "source_images"
"""In a card's provenance: the `short_hashes` of all that it trained on with a label."""
SET_ASIDE = "set_aside"
"""In a student's provenance: the share of the target that it did not train on."""

# Among a million source images, one other in 300 million matches by chance.
_DIGITS = 12


def short_hashes(hashes: Iterable[str]) -> str:
    """As one text, since a source may have a million images."""
    return " ".join(sorted({each[:_DIGITS] for each in hashes}))


class SeenImages:
    def __init__(self, given: Iterable[str], source: str) -> None:
        self._given, self._source = set(given), set(source.split())

    def is_given(self, sha256: str) -> bool:
        return sha256 in self._given

    def is_source(self, sha256: str) -> bool:
        return sha256[:_DIGITS] in self._source and not self.is_given(sha256)

    def __contains__(self, sha256: str) -> bool:
        return self.is_given(sha256) or self.is_source(sha256)
