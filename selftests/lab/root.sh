# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash
# The Debian 13 root in which everything is built, and its image for the VM.

ROOT=$CACHE/root

enter() { unshare --mount "$LAB/enter" "$ROOT" "$CACHE" "$TOP" "$@"; }
as_root() { enter rw 0:0 "$@"; }
as_user() { enter ro "${QLB_LAB_USER:-0:0}" "$@"; }

# once STAMP COMMAND...: run the command unless it has succeeded before.
once() {
	local stamp=$CACHE/stamps/$1

	[[ ! -e $stamp ]] || return 0
	mkdir -p "$CACHE/stamps"
	(
		flock 9
		[[ ! -e $stamp ]] || exit 0
		"${@:2}" >&2
		touch "$stamp"
	) 9>"$CACHE/stamps/${1%%@*}.lock"
}

digest() { cat "$@" | sha256sum | cut -c1-16; }

apt_get() {
	as_root DEBIAN_FRONTEND=noninteractive flock /lab/stamps/apt.lock \
		apt-get -q -y --no-install-recommends -o Acquire::Retries=3 \
		-o Acquire::Languages=none -o Dpkg::Use-Pty=0 "$@"
}

apt_update() {
	cp /etc/resolv.conf /etc/hosts "$ROOT/etc"
	apt_get update
}

install_host_packages() {
	[[ $(uname -m) == x86_64 ]] || die "the lab needs an x86-64 machine"
	if command -v mmdebstrap >/dev/null &&
		[[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
		return
	fi
	command -v apt-get >/dev/null || die "install mmdebstrap and Debian's archive keyring"
	say "installing mmdebstrap"
	apt-get -q update || say "going on with the package lists at hand"
	DEBIAN_FRONTEND=noninteractive apt-get -q -y --no-install-recommends install \
		mmdebstrap debian-archive-keyring gpg
}

# bootstrap DIRECTORY [OPTION...] SUITE
bootstrap() {
	install_host_packages
	rm -rf --one-file-system "$1"
	unshare --mount mmdebstrap --variant=apt --dpkgopt=force-unsafe-io \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${@:2}" "$1"
	mkdir "$1/lab"
}

create_root() {
	say "creating a Debian 13 root in $CACHE (first use only)"
	bootstrap "$ROOT" trixie
	install -d -m 1777 "$CACHE/home"
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$ROOT/usr/sbin/policy-rc.d"

	# The oldest and the newest kernel come from the neighbouring suites.
	sed -n '1{s/ trixie / bookworm /p; s/ bookworm / trixie-backports /p}' \
		"$ROOT/etc/apt/sources.list" >"$ROOT/etc/apt/sources.list.d/kernels.list"
	printf 'Package: *\nPin: release n=bookworm\nPin-Priority: 100\n' \
		>"$ROOT/etc/apt/preferences.d/kernels"
}

# install_packages LIST
install_packages() {
	local packages

	say "installing packages"
	read -r -d '' -a packages < <(grep -v '^#' "$1") || true
	apt_update
	apt_get install "${packages[@]}"
	apt_get clean
}

fill_root() {
	install_packages "$LAB/packages"
	say "packing the root for the VM"
	as_root mkfs.erofs --quiet -x -1 \
		--exclude-regex='^usr/\(src\|include\|libexec/gcc\|lib/\(llvm\|go-\|gcc\).*\)$' \
		--exclude-regex='^usr/share/\(doc\|locale\|go.*\|qemu\)$' \
		--exclude-regex='^usr/lib/x86_64-linux-gnu/lib\(LLVM\|clang\)' \
		--exclude-path=var/lib/apt /lab/root.img.new /lab/root
	mv "$CACHE/root.img.new" "$CACHE/root.img"
}

# For the debug kernel, checkpatch and the YNL tools.
fetch_linux_source() {
	say "fetching the Linux 6.12 source"
	rm -rf "$CACHE/linux"
	mkdir "$CACHE/linux"
	apt_update
	apt_get install linux-source-6.12
	as_root tar -xf /usr/src/linux-source-6.12.tar.xz -I 'xz -T0' -C /lab/linux \
		--strip-components=1
	apt_get purge linux-source-6.12
}

setup_root() {
	once root create_root
	once "packages@$(digest "$LAB/packages")" fill_root
}
