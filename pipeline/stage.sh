#!/bin/sh
# Runs a stage on the code that dvc.yaml has hashed, whatever is on PATH.
if [ -n "$PCAM_PYTHON" ]; then
    python=$PCAM_PYTHON
elif [ -f .pcam/python ]; then
    python=$(cat .pcam/python)
elif [ -x .venv/bin/python ]; then
    python=.venv/bin/python
else
    python=python3
fi
PYTHONPATH=$(dirname "$0")/..${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH
exec "$python" -P -m pipeline.stages "$@"
