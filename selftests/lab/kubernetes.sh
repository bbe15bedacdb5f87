# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# The API server and its store, which only "make check-kubernetes" needs. Like the peers,
# they get an image of their own that the VM lays under the root.

fetch_kubernetes() {
	local tree=$CACHE/kubernetes

	command -v micromamba >/dev/null ||
		die "kube-apiserver and etcd come from conda-forge: install micromamba for root"
	say "fetching kube-apiserver and etcd"
	rm -rf "$tree"
	micromamba create -q -y -p "$tree/all" --override-channels -c conda-forge \
		etcd kubernetes-server
	install -D -t "$tree/image/opt/conda-forge/bin" "$tree"/all/bin/{etcd,kube-apiserver}
	as_root mkfs.erofs --quiet -x -1 /lab/kubernetes.img.new /lab/kubernetes/image
	mv "$CACHE/kubernetes.img.new" "$CACHE/kubernetes.img"
	rm -rf "$tree"
}

setup_kubernetes() {
	[[ -z ${kubernetes-} ]] || once "kubernetes@$(digest "$LAB/kubernetes.sh")" fetch_kubernetes
}
