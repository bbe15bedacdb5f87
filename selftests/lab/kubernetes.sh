# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# The API server, its store and Consul, which only "make check-kubernetes" needs. Like the peers,
# they get an image of their own that the VM lays under the root.

fetch_kubernetes() {
	local tree=$CACHE/kubernetes

	command -v micromamba >/dev/null ||
		die "kube-apiserver, etcd and Consul come from conda-forge: install micromamba for root"
	say "fetching kube-apiserver, etcd and Consul"
	rm -rf "$tree"
	micromamba create -q -y -p "$tree/all" --override-channels -c conda-forge \
		consul etcd kubernetes-server
	install -D -t "$tree/image/opt/conda-forge/bin" "$tree"/all/bin/{consul,etcd,kube-apiserver}
	as_root mkfs.erofs --quiet -x -1 /lab/kubernetes.img.new /lab/kubernetes/image
	mv "$CACHE/kubernetes.img.new" "$CACHE/kubernetes.img"
	rm -rf "$tree"
}

setup_kubernetes() {
	[[ -z ${kubernetes-} ]] || once "kubernetes@$(digest "$LAB/kubernetes.sh")" fetch_kubernetes
}
