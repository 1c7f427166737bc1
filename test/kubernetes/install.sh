#!/bin/sh
# Installs kube-apiserver, etcd, kubectl and docker-compose from conda-forge into .venvs/kubernetes.
set -eu
cd "$(dirname "$0")/../.."
prefix=$PWD/.venvs/kubernetes
packages="kubernetes-server kubernetes-client etcd docker-compose"
[ "$(cat "$prefix/installed" 2> /dev/null)" = "$packages" ] && exit 0

if ! command -v micromamba > /dev/null; then
  echo "This suite installs its servers with micromamba. Install that first." >&2
  exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $packages
echo "$packages" > "$prefix/installed"
