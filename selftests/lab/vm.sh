# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=bash disable=SC2154
# Boots one VM for one command. Its files are in $job, which the root sees as $inside.

# KCSAN's headline names the functions that made the two accesses. The rest of the kernel
# has data races of its own, so one counts only if either function is qlb's.
KERNEL_TROUBLE='BUG:(?! KCSAN:)|BUG: KCSAN:.*\[qlb\]'
KERNEL_TROUBLE+='|WARNING:|UBSAN:|Oops|Kernel panic|cut here|general protection fault'
KERNEL_TROUBLE+='|detected stall|blocked for more than|waiting for .* to become free'

# The VM's root, as a directory of the cache; its image has ".img" added.
guest_root() { [[ $kernel == arm64 ]] && echo arm64/root || echo root; }

# The VM gets a copy of the checkout, so editing can go on while it waits or runs.
pack_job() {
	local cwd=$TOP other others=()

	[[ $PWD/ != "$TOP"/* ]] || cwd=$PWD
	{
		printf 'export QLB_LAB_KERNEL=%q QLB_LAB_OUT=%q QLB_LAB_ICOUNT=%q\n' \
			"$kernel" "$TOP/build/out" "$icount"
		echo 'export KSRC=/lab/job/linux'
		printf 'cd %q && exec' "$cwd"
		printf ' %q' "${command[@]}"
	} >"$job/command"

	# Of the kernel's source, the selftests need the YNL library.
	install -D -t "$job/linux/tools/net/ynl/lib" "$CACHE"/linux/tools/net/ynl/lib/*.py
	as_root python3 -m compileall -q "$inside/linux"

	mkdir -p "$job/initramfs/bin"
	cp "$CACHE/$(guest_root)/usr/bin/busybox" "$job/initramfs/bin"
	cp -r "$LAB/init" "$CACHE/kernels/$kernel/early" "$job/initramfs"
	printf 'top=%q kernel=%q\n' "$TOP" "$kernel" >"$job/initramfs/settings"
	as_root env -C "$inside/initramfs" sh -c 'find . | cpio --quiet -o -H newc >../initrd'

	# These may be being built meanwhile.
	for other in 6.12 6.1 7 rt arm64 debug kcsan fuzz; do
		[[ $other == "$kernel" ]] || others+=("--exclude-path=build/$other")
	done
	as_root mkfs.erofs --quiet -x -1 --exclude-path=.git --exclude-path=build/out "${others[@]}" \
		--exclude-regex='\.\(o\|cmd\)$' "$inside/checkout.img" "$TOP"
}

# Takes a place in the queue: a directory named by the time, and locked while we live.
open_job() {
	mkdir -p "$CACHE/jobs"
	{
		flock 6
		inside=/lab/jobs/$(date +%s%N)
		job=$CACHE${inside#/lab}
		mkdir "$job"
		exec 8<"$job"
		flock 8
	} 6<"$CACHE/jobs"
	trap close_job EXIT
}

close_job() {
	rm -rf "$job"
	exec 8<&-
}

# One VM at a time, first come first served: wait for every older job's lock.
wait_for_turn() {
	local other

	for other in "$CACHE"/jobs/*; do
		[[ $other < $job ]] || break
		{
			flock -n -s 7 || { say "waiting for another VM"; flock -s 7; }
		} 2>&3 7<"$other" || true
		rm -rf "$other"
	done 3>&2 2>/dev/null
}

# The benchmark's NICs, on a hub that leads nowhere else. They send on a timer of the guest's
# clock, and not when the host finds time, so that the host's load does not change the counts.
bench_nics() {
	local n

	for n in 0 1 2; do
		printf '%s\n' -netdev "hubport,id=nic$n,hubid=0" -device \
			"virtio-net-pci,netdev=nic$n,romfile=,ioeventfd=off,tx=timer,x-txtimer=50000"
	done
}

# qemu SECONDS kvm|tcg KERNEL KERNEL_ARGUMENTS OPTION...
qemu() {
	local options=(-m 3G -nodefaults -display none -nic none -no-reboot)
	local machine=x86_64 console=ttyS0 processor=max,la57=off
	local arguments="loglevel=5 panic=-1 oops=panic reboot=t mitigations=off"

	arguments+=" nokaslr no_timer_check nowatchdog tsc=reliable cryptomgr.notests"
	arguments+=" rcupdate.rcu_cpu_stall_timeout=120 rcupdate.rcu_expedited=1 audit=0 lsm=capability"
	if [[ $kernel == arm64 ]]; then
		machine=aarch64 console=ttyAMA0
		options+=(-M virt -accel "tcg,thread=multi" -cpu neoverse-n1 -smp "$cpus")
	elif [[ $icount ]]; then
		if [[ $bench ]]; then
			mapfile -t -O ${#options[@]} options < <(bench_nics)
			# Each byte of a "rep" instruction counts, so clearing pages would swamp a row.
			processor+=,erms=off,fsrm=off arguments+=" init_on_alloc=0"
		fi
		options+=(-accel tcg -cpu "$processor" -smp 1 -icount "shift=0,sleep=off")
		arguments+=" tsc_early_khz=1000000"
	elif [[ $2 == kvm ]]; then
		options+=(-accel kvm -cpu host -smp "$cpus,sockets=$cpus")
	else
		# Wide vectors and string instructions are slower to emulate than plain code.
		options+=(-accel "tcg,thread=multi" -smp "$cpus,sockets=$cpus"
			-cpu "Westmere,+rdrand")
		once tsc-khz as_root cc -O2 -o /lab/tsc-khz "$LAB/tsc-khz.c"
		arguments+=" tsc_early_khz=$(as_root /lab/tsc-khz)"
	fi
	as_root timeout --foreground -k 5 "$1" "qemu-system-$machine" "${options[@]}" \
		-kernel "$3" -initrd "$inside/initrd" -append "console=$console $arguments $4" \
		-serial "file:$inside/console" "${@:5}" </dev/null | cat
}

# boot SECONDS kvm|tcg
boot() {
	local disks=() disk

	for disk in "/lab/$(guest_root).img" "$inside/checkout.img" \
		"/lab/kernels/$kernel/modules.img" ${peers:+/lab/peers.img} \
		${kubernetes:+/lab/kubernetes.img}; do
		disks+=(-drive "file=$disk,format=raw,if=none,readonly=on,id=${disk##*/}"
			-device "virtio-blk-pci,drive=${disk##*/}")
	done
	qemu "$1" "$2" "/lab/kernels/$kernel/vmlinuz" "$append" "${disks[@]}" \
		-virtfs "local,path=$inside,mount_tag=job,security_model=none" \
		-virtfs "local,path=${TOP//,/,,}/build/out,mount_tag=out,security_model=none" \
		-chardev file,id=output,path=/dev/stdout -device virtio-serial-pci \
		-device virtserialport,chardev=output
}

# /dev/kvm can exist and still be unable to run a stock kernel.
try_kvm() {
	local icount=''

	echo tcg >"$CACHE/accelerator"
	[[ -w /dev/kvm ]] || return 0
	say "trying KVM"
	mv "$job/command" "$job/command.real"
	echo true >"$job/command"
	if boot 15 kvm &>/dev/null && [[ -e $job/verdict ]]; then
		echo kvm >"$CACHE/accelerator"
	else
		say "KVM does not work here; emulating instead"
	fi
	rm -f "$job/verdict"
	mv "$job/command.real" "$job/command"
}

# judge QEMU_STATUS: return the command's status, unless the kernel has complained.
judge() {
	local log=$TOP/build/out/console-$kernel.log

	cp "$job/console" "$log"
	chown -hR "${QLB_LAB_USER:-0:0}" "$TOP/build/out"
	if grep -Pq "$KERNEL_TROUBLE" "$log"; then
		grep -P -m 1 -B 3 -A 80 "$KERNEL_TROUBLE" "$log" >&2
		die "the kernel reported a problem; its whole log is $log"
	elif (($1 == 124)); then
		die "the VM was stopped after $timeout seconds"
	elif [[ ! -s $job/verdict ]]; then
		tail -n 30 "$log" >&2
		die "the VM ended without a verdict"
	elif [[ -s $job/leaks ]]; then
		head -n 100 "$job/leaks" >&2
		die "the kernel leaked memory"
	fi
	return "$(<"$job/verdict")"
}

run_vm() {
	local status=0 accelerator=tcg

	[[ -d $TOP/build/$kernel/lib ]] || die "nothing is built for kernel $kernel yet"
	mkdir -p "$TOP/build/out"
	open_job
	pack_job
	wait_for_turn
	if [[ $kernel != arm64 ]]; then
		once accelerator try_kvm
		accelerator=$(<"$CACHE/accelerator")
	fi
	boot "$timeout" "$accelerator" || status=$?
	judge "$status"
}
