#!/bin/sh
# Installs the two libraries with which vLLM's engines register into .venvs/sender.
set -eu
cd "$(dirname "$0")/../.."
venv=.venvs/sender
[ -e "$venv/installed" ] && exit 0

python3 -m venv "$venv"
"$venv/bin/pip" install --quiet 'pyzmq>=26,<28' 'msgpack>=1,<2'
touch "$venv/installed"
