#!/usr/bin/env bash
# Usage: aarch64.sh FOLDER PYTEST_ARGUMENT...
# Cross-compiles a wheel for 64-bit Arm, installs it in an Arm Python kept in FOLDER, and runs pytest there under QEMU.
# It needs micromamba, and Debian's g++-aarch64-linux-gnu and qemu-user-static.
set -euo pipefail
arm=$1
shift
version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
if [ ! -d "$arm" ]; then
  micromamba create --quiet --yes --prefix "$arm" --platform linux-aarch64 --channel conda-forge "python=$version"
fi

# An isolated build would take its tools for Arm too.
python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])' |
  xargs python -m pip install --quiet
# The wheel is built from the source archive, so that Arm objects never meet the checkout's.
rm -rf "$arm/dist" "$arm/site"
CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ CPPFLAGS="-I$arm/include/python$version" \
  LDSHARED="aarch64-linux-gnu-g++ -shared" LDCXXSHARED="aarch64-linux-gnu-g++ -shared" \
  _PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
  python -m build --no-isolation --outdir "$arm/dist" > "$arm/build.log" 2>&1 || { tail -n 50 "$arm/build.log"; exit 1; }
python -m pip install --quiet --no-compile --target "$arm/site" --only-binary :all: \
  --platform linux_aarch64 --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
  "$(echo "$arm"/dist/*.whl)[test]"

# Python takes this script for itself, so that the processes which the tests start are emulated too.
# The default processor has SME, with which NumPy's products are wrong under QEMU 7.2.
cat > "$arm/bin/emulated" <<SCRIPT
#!/bin/sh
export PYTHONPATH="$arm/site"
exec qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "\$0" "$arm/bin/python$version" "\$@"
SCRIPT
chmod +x "$arm/bin/emulated"
# These name x86 kernels.
unset OPENBLAS_CORETYPE CNTKPY_CPU_LEVEL
"$arm/bin/emulated" -m pytest "$@"
