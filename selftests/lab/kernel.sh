# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash disable=SC2154
# Fills $CACHE/kernels/$kernel; prepare-kernel does the work inside the root.

fetch_kernel() {
	say "fetching Linux $kernel"
	apt_update
	as_root "$LAB/prepare-kernel" "$kernel"
}

build_debug_kernel() {
	say "building the debug kernel (about fifteen minutes on two cores, first use only)"
	as_root "$LAB/prepare-kernel" debug
}

build_kcsan_kernel() {
	say "building the kcsan kernel (first use only)"
	as_root "$LAB/prepare-kcsan"
}

setup_arm64() {
	say "fetching a cross compiler, an emulator and a root for arm64"
	apt_update
	apt_get install gcc-aarch64-linux-gnu qemu-system-arm
	apt_get clean
	as_root "$LAB/prepare-arm64"
}

setup_kernel() {
	if [[ $kernel == arm64 ]]; then
		once "arm64@$(digest "$LAB/prepare-arm64" "$LAB/arm64-packages")" setup_arm64
	fi
	if [[ $kernel == debug ]]; then
		once linux fetch_linux_source
		once "kernel-debug@$(digest "$LAB/debug.config")" build_debug_kernel
	elif [[ $kernel == kcsan ]]; then
		once linux fetch_linux_source
		once "kernel-kcsan@$(digest "$LAB"/{debug,kcsan}.config)" build_kcsan_kernel
	else
		once "kernel-$kernel@$(digest "$LAB/prepare-kernel")" fetch_kernel
	fi
}
