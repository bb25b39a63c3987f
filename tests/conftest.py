import pytest

import pipeline  # noqa: F401  (turns usage reports off before any test imports a service)


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    from tests.toy import toy_task

    return toy_task(tmp_path_factory.mktemp("toy"))
