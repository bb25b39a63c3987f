"""`pcam publish`."""

from ..common.params import read_params


def run() -> None:
    params = read_params()
    from ..publishing import publish  # after the quick check for a workspace

    print(publish(params))
