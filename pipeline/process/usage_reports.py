"""Turns usage reports off for every program in this Python environment. Make runs it."""

import sysconfig
from pathlib import Path

from .. import NO_USAGE_REPORTS

if __name__ == "__main__":
    defaults = "".join(f"; os.environ.setdefault{item!r}" for item in NO_USAGE_REPORTS.items())
    Path(sysconfig.get_path("purelib"), "pcam_usage_reports.pth").write_text(
        f"import os{defaults}\n"
    )
