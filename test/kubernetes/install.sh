#!/bin/sh
# Installs kube-apiserver and etcd from conda-forge into .venvs/kubernetes.
set -eu
cd "$(dirname "$0")/../.."
prefix=$PWD/.venvs/kubernetes
[ -e "$prefix/installed" ] && exit 0

if ! command -v micromamba > /dev/null; then
  echo "This suite installs its servers with micromamba. Install that first." >&2
  exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge kubernetes-server etcd
touch "$prefix/installed"
