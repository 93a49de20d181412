#!/bin/sh
# Makes the environment $1, with sentence-transformers. It borrows sparkpool's own dependencies from .venv.
# PyTorch comes from conda-forge, whose CPU build is a fraction of the size of PyPI's.
set -eu

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

version=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())')
micromamba create --quiet --yes --prefix "$(realpath -m "$1")" --channel conda-forge "python=$version" pip pytorch-cpu
site_of .venv > "$(site_of "$1")/borrowed.pth"
"$1/bin/python" -m pip install --quiet sentence-transformers
