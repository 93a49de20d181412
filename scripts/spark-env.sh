#!/bin/sh
# Makes the environment $2, with a PySpark of its own in the minor version $1, such as 3.5.
# It borrows all other packages from .venv, and sparkpool from this checkout.
set -eu

site_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

.venv/bin/python -m venv --without-pip "$2"
# While .venv is borrowed, pip would take its packages for this environment's own.
rm -f "$(site_of "$2")/borrowed.pth"
.venv/bin/python -m pip --python "$2/bin/python" install --quiet "pyspark==$1.*"
{ site_of .venv; pwd; } > "$(site_of "$2")/borrowed.pth"
# The manual's examples call the command by its name.
printf '#!/bin/sh\nexec "$(dirname "$0")/python" -m sparkpool "$@"\n' > "$2/bin/sparkpool"
chmod +x "$2/bin/sparkpool"
