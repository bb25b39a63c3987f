import pytest

from pipeline.store import layout
from pipeline.store.runs import RunOrigin


def test_points_whose_answer_was_lost_are_not_sent_twice(tmp_path, monkeypatch):
    from pipeline.tracking.tracker import Tracker

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    tracker = Tracker({})
    run_id = tracker.open(
        layout.Run("a", "b", "pcam", 0), RunOrigin(fingerprint="", parameters={}, data={})
    )
    client, points = tracker._client, [(1, "loss", 0.5), (2, "loss", 0.25)]
    tracker.add_points(run_id, points[:1])
    send = client.log_batch

    def send_and_time_out(*arguments, **options):
        send(*arguments, **options)
        raise TimeoutError

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(client, "log_batch", send_and_time_out)
        tracker.add_points(run_id, points)
    tracker.add_points(run_id, points)
    assert sorted(point.step for point in client.get_metric_history(run_id, "loss")) == [1, 2]
