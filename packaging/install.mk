# SPDX-License-Identifier: GPL-2.0-only
# install, uninstall, purge and dist. With DESTDIR, nothing outside it is touched.

PREFIX ?= /usr/local
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
UNITDIR ?= $(PREFIX)/lib/systemd/system
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d
export PREFIX SBINDIR LIBDIR

VERSION := $(file <VERSION)
DKMS_DIR := /usr/src/qlb-$(VERSION)
STAGE := /var/cache/qlb-dkms
KERNEL_RELEASE = $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' \
	$(KDIR)/include/generated/utsrelease.h)
KERNELS_WITH_HEADERS = $(patsubst /lib/modules/%/build/Makefile,%, \
	$(wildcard /lib/modules/*/build/Makefile))
HAVE_DKMS := $(shell PATH=$$PATH:/usr/sbin command -v dkms)
TOOLS := $(filter tools/%,$(DIRS))
BUILDABLE_TOOLS = $(foreach dir,$(TOOLS),$(if $(call missing,$(dir)),,$(dir)))
UNITS = qlb qlb-forward@ $(if $(filter tools/qlbd,$(BUILDABLE_TOOLS)),qlbd)
INSTALLED = $(addprefix $(SBINDIR)/,qlbadm qlb-forward qlbd) \
	$(addprefix $(UNITDIR)/,qlb.service qlb-forward@.service qlbd.service) $(UDEVDIR)/90-qlb.rules \
	$(addprefix $(LIBDIR)/,libqlb.a libqlb.so libqlb.so.0 pkgconfig/libqlb.pc) \
	$(addprefix $(PREFIX)/,include/libqlb.h share/bash-completion/completions/qlbadm) \
	$(addprefix $(PREFIX)/share/man/,man8/qlbadm.8 man8/qlb-forward.8 man8/qlbd.8) \
	$(addprefix $(PREFIX)/share/man/,man5/qlb.yaml.5 man5/qlbd.yaml.5)

define refresh_system
ldconfig
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
endef

define remove_from_dkms
for version in $$(dkms status qlb | sed -E 's|^qlb[/, ]+([^,:]+).*|\1|' | sort -u); do \
	dkms remove "qlb/$$version" --all && rm -rf "/usr/src/qlb-$$version" || exit; \
done
endef

# Said last, where it is seen.
define report_missing_qlbd
$(if $(call missing,tools/qlbd),@echo "qlbd was not installed: it needs $(call missing,tools/qlbd).")
$(if $(call missing,tools/qlbd),@echo "Without it there are no health checks or metrics.")
endef

ifneq ($(DESTDIR),)
install: install-tools install-source
	$(report_missing_qlbd)
else
install: kernel-headers
	$(MAKE) install-tools
	$(MAKE) $(if $(HAVE_DKMS),install-dkms,install-module)
	$(refresh_system)
	$(report_missing_qlbd)
endif

install-tools: $(TOOLS)
	$(if $(call missing,tools/qlbadm),$(error qlbadm needs $(call missing,tools/qlbadm)))
	for dir in $(BUILDABLE_TOOLS); do $(MAKE) -C $$dir install || exit; done
	install -d "$(DESTDIR)/etc/qlb" "$(DESTDIR)$(UNITDIR)"
	for unit in $(UNITS); do \
		sed 's|@SBINDIR@|$(SBINDIR)|' packaging/$$unit.service.in | \
		install -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/$$unit.service" || exit; \
	done
	sed 's|@SBINDIR@|$(SBINDIR)|' packaging/90-qlb.rules.in | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(UDEVDIR)/90-qlb.rules"
	$(if $(filter qlbd,$(UNITS)),install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/qlb" \
		examples/prometheus/alerts.yml examples/prometheus/dashboard.json)

# What DKMS needs to build the module.
install-source:
	for file in Kbuild VERSION $$(find module uapi/linux -type f ! -name '.*' \
			! -name '*.o' ! -name '*.mod*' ! -path '*/generated/*'); do \
		install -D -m $$([ -x $$file ] && echo 755 || echo 644) $$file \
			"$(DESTDIR)$(DKMS_DIR)/$$file" || exit; \
	done
	sed 's/^PACKAGE_VERSION=.*/PACKAGE_VERSION="$(VERSION)"/' dkms.conf | \
		install -m 644 /dev/stdin "$(DESTDIR)$(DKMS_DIR)/dkms.conf"

# The new module is built aside, so that a failure leaves the installed one alone.
# Any kernel with headers may be the next to boot, so each gets it.
install-dkms:
	rm -rf "$(STAGE)"
	mkdir -p "$(STAGE)/tree"
	$(MAKE) install-source DESTDIR="$(STAGE)"
	for kernel in $(KERNEL_RELEASE) $(filter-out $(KERNEL_RELEASE),$(KERNELS_WITH_HEADERS)); do \
		if MAKEFLAGS= dkms build qlb/$(VERSION) -k $$kernel \
				--dkmstree "$(STAGE)/tree" --sourcetree "$(STAGE)/usr/src"; then \
			echo $$kernel >>"$(STAGE)/built"; \
		elif [ $$kernel = $(KERNEL_RELEASE) ] || \
				dkms status qlb -k $$kernel | grep -q ': installed'; then \
			echo "qlb did not build for Linux $$kernel; no module was replaced." >&2; \
			exit 1; \
		else \
			echo "Linux $$kernel will lack qlb."; \
		fi; \
	done
	$(remove_from_dkms)
	$(MAKE) install-source
	dkms add qlb/$(VERSION)
	for kernel in $$(cat "$(STAGE)/built"); do \
		cp -a "$(STAGE)/tree/qlb/$(VERSION)/$$kernel" /var/lib/dkms/qlb/$(VERSION)/ && \
		MAKEFLAGS= dkms install qlb/$(VERSION) -k $$kernel || exit; \
	done
	rm -rf "$(STAGE)"

install-module: module
	install -D -m 644 qlb.ko /lib/modules/$(KERNEL_RELEASE)/updates/qlb.ko
	depmod $(KERNEL_RELEASE)
	@echo "Without DKMS, run 'make install' again after each kernel upgrade."

uninstall:
ifeq ($(DESTDIR),)
	if [ -d /run/systemd/system ]; then \
		for unit in qlbd qlb-forward@ipv4 qlb-forward@ipv6 qlb; do \
			[ ! -e $(UNITDIR)/$${unit%ipv?}.service ] || systemctl disable --now $$unit; \
		done; \
	fi
	$(if $(HAVE_DKMS),$(remove_from_dkms))
	for file in /lib/modules/*/updates/qlb.ko; do \
		[ ! -e $$file ] || { rm $$file && depmod $$(echo $$file | cut -d/ -f4); } || exit; \
	done
	! grep -qs '^qlb ' /proc/modules || rmmod qlb || echo "qlb is in use and stays loaded."
endif
	for file in $(INSTALLED); do rm -f "$(DESTDIR)$$file" || exit; done
	rm -rf "$(DESTDIR)$(PREFIX)/share/qlb" "$(DESTDIR)$(DKMS_DIR)" "$(DESTDIR)$(STAGE)"
	rmdir "$(DESTDIR)/etc/qlb" 2>/dev/null || true
	$(if $(DESTDIR),,$(refresh_system))

# Also removes the configuration, but never a key.
purge: uninstall
	rm -f "$(DESTDIR)/etc/qlb/qlb.yaml" "$(DESTDIR)/etc/qlb/qlbd.yaml" \
		"$(DESTDIR)"/etc/qlb/forward-ipv[46].nft
	rm -rf "$(DESTDIR)/var/lib/qlb" "$(DESTDIR)/run/qlb"
	rmdir "$(DESTDIR)/etc/qlb" 2>/dev/null || true

# The last commit, with a spec file for "rpmbuild -tb".
dist:
	mkdir -p build/dist
	sed 's/@VERSION@/$(VERSION)/' packaging/qlb.spec.in >build/dist/qlb.spec
	git archive --prefix=qlb-$(VERSION)/ --add-file=build/dist/qlb.spec \
		-o build/dist/qlb-$(VERSION).tar.gz HEAD

.PHONY: install install-tools install-source install-dkms install-module uninstall purge dist
