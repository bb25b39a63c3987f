import io
import sys

from pcam import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_plain_lines_with_the_time_left(capsys, monkeypatch):
    clock = iter([0, 30, 35, 60])
    with monkeypatch.context() as patch:
        patch.setattr(progress.time, "monotonic", lambda: next(clock))
        assert list(progress.track("abc", "training", total=4)) == ["a", "b", "c"]
    assert capsys.readouterr().err == "training: 1/4, 01:30 left\ntraining: 3/4, 00:20 left\n"


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.Progress("training", 4, done=1):
        assert sys.stderr.getvalue().startswith("\rtraining:  25%|")
