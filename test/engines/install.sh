#!/bin/sh
# Installs the routers and the engines' libraries into .venvs/engines, and each engine release into a folder there.
set -eu
cd "$(dirname "$0")/../.."
venv=.venvs/engines
wanted=$(cat test/engines/install.sh test/engines/requirements.txt test/engines/releases.txt | cksum)
[ "$(cat "$venv/installed" 2> /dev/null)" = "$wanted" ] && exit 0

python3 -m venv --clear "$venv"
"$venv/bin/pip" install --quiet uv
install="$venv/bin/uv pip install --quiet --python $venv"
$install --requirements test/engines/requirements.txt
# Only a release's Python is run, so its wheel may be one for another interpreter.
grep '^[a-z]' test/engines/releases.txt | while read -r package version python; do
  $install --no-deps --only-binary :all: --python-version "$python" --python-platform x86_64-manylinux_2_35 \
    --target "$venv/releases/$package-$version" "$package==$version"
done
echo "$wanted" > "$venv/installed"
