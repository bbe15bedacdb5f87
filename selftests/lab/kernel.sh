# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash disable=SC2154
# Fills $CACHE/kernels/$kernel; prepare-kernel does the work inside the root.

fetch_kernel() {
	say "fetching Linux $kernel"
	apt_update
	as_root "$LAB/prepare-kernel" "$kernel"
}

build_debug_kernel() {
	say "building the debug kernel (about ten minutes on two cores, first use only)"
	as_root "$LAB/prepare-kernel" debug
}

setup_kernel() {
	if [[ $kernel == debug ]]; then
		once linux fetch_linux_source
		once "kernel-debug@$(digest "$LAB/debug.config")" build_debug_kernel
	else
		once "kernel-$kernel@$(digest "$LAB/prepare-kernel")" fetch_kernel
	fi
}
