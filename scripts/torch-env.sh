#!/bin/sh
# Makes the environment $1, with sentence-transformers. It borrows sparkpool's own dependencies from .venv.
# PyTorch comes from conda-forge, whose CPU build is a fraction of the size of PyPI's.
set -eu

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

version=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())')
micromamba create --quiet --yes --prefix "$(realpath -m "$1/conda")" --channel conda-forge "python=$version" pytorch-cpu
# Outside a virtual environment, pip would delete a borrowed package from .venv when it needs another version.
"$1/conda/bin/python" -m venv --system-site-packages "$1"
site_of .venv > "$(site_of "$1")/borrowed.pth"
"$1/bin/python" -m pip install --quiet sentence-transformers
