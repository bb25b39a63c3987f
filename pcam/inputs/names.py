"""Which differences between two class names mean nothing."""

import re
import unicodedata

_SEPARATORS = re.compile(r"[\s_.\-\u2010-\u2015]+")
# A digit may follow only a zero-padded number: `01_747` is numbered, `1.5_litre` is not.
_NUMBERING = re.compile(r"(0\d+(?=[\s_.)\-]+[^\s_.)\-])|\d+(?=[\s_.)\-]+[^\d\s_.)\-]))[\s_.)\-]+")
_CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "data"}
_UNLABELLED = {"unlabelled", "unlabeled", "unannotated", "nolabel", "nolabels"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


def class_key(name: str) -> str:
    """`name` without case, separators or numbering: `001.Alarm_Clock` gives `alarmclock`.

    One name cannot show whether its number matters (`1_euro`): compare with `join_classes`.
    """
    return spelling_key(split_numbering(name)[1])


def spelling_key(name: str) -> str:
    """`name` without case or separators, but with its digits and signs."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()

    def meaningful_part(match: re.Match[str]) -> str:
        before, after = text[: match.start()][-1:], text[match.end() :][:1]
        if before.isdigit() and after.isdigit():  # `1.5` is neither `15` nor `1-5`
            return "." if match[0] == "." else "_"
        is_sign = match[0] == "-" and not (before and after)  # `-1`, `A-`
        return "-" if is_sign else ""

    return _SEPARATORS.sub(meaningful_part, text) or text


def split_numbering(name: str) -> tuple[str, str]:
    """`03_dog` gives `("03", "dog")`; `7up` gives `("", "7up")`."""
    name = unicodedata.normalize("NFKC", name).strip()
    match = _NUMBERING.match(name)
    return (match[1], name[match.end() :]) if match else ("", name)


def words(name: str) -> list[str]:
    """`TrainSet_2017` gives `["train", "set", "2017"]`."""
    return [word.lower() for word in _WORD.findall(name)]


def means_unlabelled(name: str) -> bool:
    """Whether it is what labelling tools call the images that have no class yet."""
    return "".join(word for word in words(name) if word not in _CONTAINERS) in _UNLABELLED


def is_container(folder_name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return spelling_key(folder_name) in _CONTAINERS or means_unlabelled(folder_name)
