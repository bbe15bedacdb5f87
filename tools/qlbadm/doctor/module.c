// SPDX-License-Identifier: GPL-2.0-only
/* Says why the kernel has no qlb module. */
#include <sys/utsname.h>
#include <unistd.h>

#include "doctor.h"

/* Secure Boot makes distribution kernels lock down, which enforces signatures too. */
static bool signatures_are_enforced(void)
{
	struct text lockdown = first_line("/sys/kernel/security/lockdown");

	return first_line("/sys/module/module/parameters/sig_enforce").s[0] == 'Y' ||
	       (lockdown.s[0] && !strstr(lockdown.s, "[none]"));
}

/* The key with which DKMS signs modules: Ubuntu's, or else DKMS's own. */
static const char *signing_key(void)
{
	static const char ubuntu[] = "/var/lib/shim-signed/mok/MOK.der";

	return access(ubuntu, F_OK) ? "/var/lib/dkms/mok.pub" : ubuntu;
}

void examine_module(struct doctor *doctor, bool installed)
{
	struct utsname system = {};

	uname(&system);
	if (!installed) {
		doctor_find(doctor, "module-missing", NULL, NULL,
			    "the qlb module is not installed for Linux %s; DKMS builds it, given that kernel's headers",
			    system.release);
		doctor_mend(doctor, "dkms install qlb/%s -k %s", QLB_VERSION,
			    shell_word(system.release, "RELEASE").s);
	} else if (first_line("/proc/sys/kernel/modules_disabled").s[0] == '1') {
		doctor_find(doctor, "module-refused", NULL, NULL,
			    "kernel.modules_disabled is set, so qlb must be loaded earlier in the boot");
		doctor_mend(doctor, "echo qlb >/etc/modules-load.d/qlb.conf  # then reboot");
	} else if (signatures_are_enforced()) {
		doctor_find(doctor, "module-refused", NULL, NULL,
			    "this kernel loads only modules signed with a key that it trusts (Secure Boot), and it did not load qlb");
		doctor_mend(doctor,
			    "mokutil --import %s  # then reboot, and enrol the key at the console",
			    signing_key());
	} else {
		doctor_find(doctor, "module-refused", NULL, NULL,
			    "the qlb module is installed but did not load on demand; modprobe will load it or say why not");
		doctor_mend(doctor, "modprobe -v qlb || dmesg | tail");
	}
}
