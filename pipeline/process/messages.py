"""How commands and stages speak to the user."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcam.errors import UserError, memory_advice

MISTAKE_FILE = "PCAM_MISTAKE_FILE"
"""Names a file for a stage's message, so that whoever started DVC can show it last."""

_REMEDIES = {
    errno.ENOSPC: "Free some space, and run again.",
    errno.EDQUOT: "Free some space, and run again.",
    **dict.fromkeys(
        (errno.EACCES, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG),
        "Check the path and its permissions.",
    ),
}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextmanager
def plain_messages() -> Iterator[None]:
    """Log in plain lines, and turn a user's mistake into one message and status 2."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    for name in ("pcam", __name__.split(".")[0]):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        with memory_advice():
            yield
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except UserError as error:
        _refuse(str(error))
    except OSError as error:
        if error.errno not in _REMEDIES:
            raise
        _refuse(f"{error.filename or 'A file'}: {error.strerror}. {_REMEDIES[error.errno]}")


def _refuse(message: str) -> None:
    if MISTAKE_FILE in os.environ:
        Path(os.environ[MISTAKE_FILE]).write_text(message, "utf-8", "backslashreplace")
    else:
        print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(2)
