#!/usr/bin/env bash
# Runs the demo away from the checkout: installed from a wheel, and then from the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv venv
git clone --quiet "$checkout" source
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source

for package in wheels/*.whl "git+file://$checkout"; do
  venv/bin/pip uninstall --quiet --yes jaxsep
  venv/bin/pip install --quiet "$package"
  test -f venv/lib/python*/site-packages/jaxsep/py.typed
  rm -rf demo
  venv/bin/jaxsep run --out demo
  test -s demo/report.html
  venv/bin/jaxsep ask --detector demo/detector "Who wrote Emma?"
done
