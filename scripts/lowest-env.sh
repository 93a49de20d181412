#!/bin/sh
# Makes the environment $1, with this checkout and the lowest version of each dependency that it allows.
set -eu

.venv/bin/uv venv --quiet --clear --python .venv/bin/python "$1"
.venv/bin/uv pip install --quiet --python "$1/bin/python" --resolution lowest-direct --editable .
