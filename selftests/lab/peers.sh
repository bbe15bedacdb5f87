# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# Servers and a browser that only "make check-peers" needs. They are unpacked beside the
# root, into an image of their own that the VM lays under it.

DEBIAN_PEERS=(haproxy knot chromium)
CONDA_FORGE_PEERS=(caddy traefik)

# Those of the packages and their dependencies that the root lacks.
unpack_debian_peers() {
	local archive

	mkdir -p "$CACHE/peers/archives/partial"
	apt_update
	apt_get install --download-only -o Dir::Cache::Archives=/lab/peers/archives \
		"${DEBIAN_PEERS[@]}"
	for archive in "$CACHE"/peers/archives/*.deb; do
		as_root dpkg-deb --extract "/lab${archive#"$CACHE"}" /lab/peers
	done
	rm -r "$CACHE/peers/archives"
}

fetch_peers() {
	command -v micromamba >/dev/null ||
		die "current Caddy and Traefik come from conda-forge: install micromamba for root"
	say "fetching ${DEBIAN_PEERS[*]} ${CONDA_FORGE_PEERS[*]}"
	rm -rf "$CACHE/peers"
	unpack_debian_peers
	micromamba create -q -y -p "$CACHE/peers/opt/conda-forge" --override-channels \
		-c conda-forge "${CONDA_FORGE_PEERS[@]}"
	as_root mkfs.erofs --quiet -x -1 --exclude-regex='^usr/share/\(doc\|icons\|locale\)$' \
		/lab/peers.img.new /lab/peers
	mv "$CACHE/peers.img.new" "$CACHE/peers.img"
}

setup_peers() {
	[[ -z ${peers-} ]] || once "peers@$(digest "$LAB/peers.sh" "$LAB/packages")" fetch_peers
}
