#!/bin/sh
# Makes the environment $1, with a Spark 3.5 of its own. It borrows all other packages from .venv.
set -eu

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

.venv/bin/python -m venv --without-pip "$1"
.venv/bin/python -m pip --python "$1/bin/python" install --quiet 'pyspark==3.5.*'
site_of .venv > "$(site_of "$1")/borrowed.pth"
