"""Everything that knows about files and services. Installed as `pcam_pipeline`."""

import os

# Set before those libraries are imported. A user's own value wins.
NO_USAGE_REPORTS = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
for _name, _value in NO_USAGE_REPORTS.items():
    os.environ.setdefault(_name, _value)
