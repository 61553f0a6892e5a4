#!/usr/bin/env bash
# Installs mva from a built wheel and from a git URL, each in a clean environment outside the
# checkout, and runs the demo with it. The git install takes the last commit.
set -euo pipefail
python=$1
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m build --outdir "$work/dist" "$checkout" > "$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
cp -r "$checkout/examples/demo" "$work/demo"
cd "$work"
for source in "$(echo "$work"/dist/*.whl)[all]" "git+file://$checkout"; do
    rm -rf env out
    "$python" -m venv env
    env/bin/pip install --quiet "$source"
    XDG_CACHE_HOME=$work/cache make --silent -f demo/Makefile MVA="$work/env/bin/mva" PYTHON="$work/env/bin/python" OUT=out
done
