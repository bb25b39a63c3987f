import gc

import pytest

import pipeline  # noqa: F401  (turns usage reports off before any test imports a service)

# As in the stages: frequent collections among torch's million objects cost seconds.
gc.set_threshold(200_000, 20, 100)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache of features."""
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    from tests.teachers.tiny_encoders import write_encoders

    return write_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    from tests.toy import toy_task

    return toy_task(tmp_path_factory.mktemp("toy"))
