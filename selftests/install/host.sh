# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash disable=SC2154,SC2016
# "lab check-install [PART...]": package the last commit, and install it in a guest.
# What it makes is in $work, which the lab's root sees as /lab/install.

HERE=$TOP/selftests/install
work=$CACHE/install
TOOL_LIBRARIES=make,gcc,libc6-dev,pkgconf,libmnl-dev,libnftables-dev,libyaml-dev,libjson-c-dev,libsmartcols-dev,nettle-dev
TOOL_LIBRARIES+=,libbpf-dev
QLBD_LIBRARIES=libngtcp2-dev,libngtcp2-crypto-gnutls-dev,libnghttp3-dev,libgnutls28-dev
QLBD_LIBRARIES+=,libevent-dev,libmicrohttpd-dev,libcurl4-gnutls-dev,libc-ares-dev

in_root() { ROOT=$work/$1 as_root DEBIAN_FRONTEND=noninteractive "${@:2}"; }

part_debs() {
	rm -rf "$work/debs"
	mkdir "$work/debs"
	as_root sh -ec 'cd /lab/install/debs
		git clone -q ../source.git qlb
		(cd qlb && dpkg-buildpackage -us -uc >../log 2>&1) || { tail -n 40 log; exit 1; }
		lintian --allow-root --fail-on error qlb_*.changes'
}

# Debian's rpm database knows no packages, so the dependencies go unchecked.
part_rpms() {
	rm -rf "$work/rpms"
	mkdir "$work/rpms"
	as_root sh -ec 'cd /lab/install/rpms
		git clone -q ../source.git qlb
		make -s -C qlb dist
		rpmbuild -tb --quiet --nodeps -D "_topdir /lab/install/rpms" qlb/build/dist/*.tar.gz
		ls RPMS/*'
}

# With all the README's libraries, of which some are too old there for qlbd.
part_debian12() {
	once debian12@qlbd bootstrap "$work/debian12" \
		--include="$TOOL_LIBRARIES,$QLBD_LIBRARIES,git,linux-headers-amd64" bookworm
	in_root debian12 sh -ec 'rm -rf /qlb
		git clone -q /lab/install/source.git /qlb
		make -s -j "$(nproc)" -C /qlb KDIR="$(echo /lib/modules/*/build)"
		test -s /qlb/qlb.ko
		make -s -C /qlb install DESTDIR=/qlb/staged >/qlb/said
		grep "qlbd was not installed: it needs libngtcp2>=1.0" /qlb/said
		cd /qlb/staged/usr/local
		test -s lib/libqlb.so.0 -a -s lib/systemd/system/qlb.service
		test ! -e sbin/qlbd -a ! -e lib/systemd/system/qlbd.service
		sbin/qlbadm --version'
}

part_arm64() {
	as_root "$HERE/cross-build"
}

# A server with a kernel and its headers. What the steps install is only downloaded.
create_guest() {
	local base=systemd-sysv,udev,kmod,initramfs-tools,lz4,iproute2,curl,openssl,git,sudo,procps,ethtool

	# Every guest gets the packages, and a download of what they depend on.
	compgen -G "$work/debs/*.deb" >/dev/null || part_debs
	bootstrap "$work/guest" --skip=cleanup/apt \
		--include="$base,ngtcp2-client,ngtcp2-server,nginx,ccache" trixie
	cp "$ROOT"/etc/apt/sources.list.d/kernels.list "$work/guest/etc/apt/sources.list.d"
	sed -i /bookworm/d "$work/guest/etc/apt/sources.list.d/kernels.list"
	cp /etc/resolv.conf /etc/hosts "$work/guest/etc"
	install -D -m 755 "$HERE/guest" "$work/guest/opt/check/guest"
	cp "$HERE/check-install.service" "$work/guest/etc/systemd/system"
	cp -r "$work/source.git" "$work"/debs/*.deb "$work/guest/opt/check"
	in_root guest "$HERE/prepare-guest" "$@"
}

# rehearse PART
rehearse() {
	say "compiling for the guest"
	rm -rf --one-file-system "$work/rehearsal"
	cp -a "$work/guest" "$work/rehearsal"
	in_root rehearsal "$HERE/rehearse" "$1"
	mv "$work/rehearsal/opt/check/ccache" "$work/guest/opt/check"
	rm -rf --one-file-system "$work/rehearsal"
}

make_disk() {
	as_root sh -ec 'cd /lab/install; rm -f disk.img; mkfs.ext4 -q -d guest disk.img 8G'
	rm -rf --one-file-system "$work/guest"
}

# Boots the newest kernel on the disk, as a boot loader would.
run_step() {
	local release

	say "booting the guest for: ${1//_/ }"
	open_job
	release=$(as_root debugfs -R 'ls -p /boot' /lab/install/disk.img 2>/dev/null |
		sed -n 's|.*/vmlinuz-\([^/]*\)/.*|\1|p' | sort -V | tail -n 1)
	as_root debugfs -f - /lab/install/disk.img &>/dev/null <<-EOF
	dump /boot/vmlinuz-$release $inside/vmlinuz
	dump /boot/initrd.img-$release $inside/initrd
	EOF
	wait_for_turn
	qemu 3600 "$(<"$CACHE/accelerator")" "$inside/vmlinuz" "root=/dev/vda rw step=$1" \
		-drive file=/lab/install/disk.img,format=raw,if=virtio,cache=unsafe \
		-serial file:/dev/stdout | tee "$job/output" | sed -u 's/^/# /'
	! grep -P -A 40 "$KERNEL_TROUBLE" "$job/console" || die "the kernel reported a problem"
	grep -q '^step passed' "$job/output"
	close_job
}

part_packages() {
	create_guest cloud-amd64
	rehearse packages
	make_disk
	run_step install_packages
	run_step route_and_add_kernel
	run_step route_and_purge_packages
}

part_make() {
	create_guest amd64 "build-essential,dkms,nftables,$TOOL_LIBRARIES,$QLBD_LIBRARIES"
	rehearse make
	make_disk
	run_step install_by_make
	run_step route_and_add_kernel
	run_step route_and_purge_by_make
}

# The packages are installed before the first boot, which spares the emulator DKMS's build.
part_xdp() {
	create_guest cloud-amd64 "$(cd "$work/debs" && printf './%s,' qlb-dkms_*.deb qlbadm_*.deb qlbd_*.deb)"
	make_disk
	run_step upgrade_with_xdp
}

check_install() {
	local part number=0

	(($#)) || set -- debs rpms debian12 arm64 packages make xdp
	for part; do
		declare -F "part_$part" >/dev/null || bad_usage "unknown part $part"
	done
	once "packaging@$(digest "$HERE/packages")" install_packages "$HERE/packages"
	[[ -e $CACHE/accelerator ]] || "$LAB/lab" run -- true

	mkdir -p "$work"
	exec 5<"$work"
	flock 5
	rm -rf "$work/source.git"
	git -c safe.directory='*' clone -q --bare --no-local "$TOP" "$work/source.git"
	echo "1..$#"
	for part; do
		"part_$part"
		echo "ok $((++number)) $part"
	done
}
