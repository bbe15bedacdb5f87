// SPDX-License-Identifier: GPL-2.0-only
/* The XDP program, which is one call into the module. */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "program.h"

#define MODULE		"qlb"
#define KFUNC		"bpf_qlb_xdp"
/* A later qlbadm knows the program by this name. */
#define PROGRAM_NAME	"qlb_xdp"

#define INSN(op, dst, src, offset, value) \
	{ .code = (op), .dst_reg = (dst), .src_reg = (src), .off = (offset), .imm = (value) }

static int failed(struct error *err, int code, const char *what)
{
	return error_set(err, code, "cannot %s: %s%s", what, strerror(-code),
			 code == -EPERM ? " (it takes CAP_SYS_ADMIN)" : "");
}

int program_check_btf(struct error *err)
{
	if (access("/sys/kernel/btf/vmlinux", F_OK))
		return error_set(err, -ENOENT,
				 "this kernel has no BTF (CONFIG_DEBUG_INFO_BTF), or /sys is not mounted");
	if (access("/sys/kernel/btf/" MODULE, F_OK))
		return error_set(err, -ENOENT,
				 "the qlb module was built without BTF, which takes pahole and a vmlinux among the kernel's headers");
	return 0;
}

/* A module's types are numbered after the kernel's, so both have to be read. */
static int find_kfunc(struct error *err)
{
	struct btf *kernel, *module;
	int ret;

	libbpf_set_print(NULL);
	kernel = btf__load_vmlinux_btf();
	module = kernel ? btf__load_module_btf(MODULE, kernel) : NULL;
	if (!module) {
		ret = failed(err, -errno, "read the module's BTF");
	} else {
		ret = btf__find_by_name_kind(module, KFUNC, BTF_KIND_FUNC);
		if (ret < 0)
			error_set(err, ret, "the loaded qlb module lacks %s()", KFUNC);
	}
	btf__free(module);
	btf__free(kernel);
	return ret;
}

static bool is_modules_btf(int fd)
{
	char name[64] = "";
	struct bpf_btf_info info = { .name = (uintptr_t)name, .name_len = sizeof(name) };
	uint32_t len = sizeof(info);

	return !bpf_obj_get_info_by_fd(fd, &info, &len) && info.kernel_btf && !strcmp(name, MODULE);
}

/* The kernel offers no lookup by name. */
static int open_modules_btf(struct error *err)
{
	uint32_t id = 0;
	int ret;

	while (!(ret = bpf_btf_get_next_id(id, &id))) {
		int fd = bpf_btf_get_fd_by_id(id);

		if (fd < 0)
			continue;
		if (is_modules_btf(fd))
			return fd;
		close(fd);
	}
	return failed(err, ret, "open the module's BTF");
}

static int load_code(int btf, int kfunc, struct error *err)
{
	/* A call's offset is an index into these, where 0 stands for the kernel itself. */
	const int btfs[] = { 0, btf };
	/* The C of this is in docs/xdp.md. The kfunc's second argument is on the stack. */
	enum { HEAD = -8, IFINDEX = -4 };
	const struct bpf_insn code[] = {
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_6, BPF_REG_1, 0, 0),
		INSN(BPF_ST | BPF_MEM | BPF_DW, BPF_REG_10, 0, HEAD, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_2, BPF_REG_10, 0, 0),
		INSN(BPF_ALU64 | BPF_ADD | BPF_K, BPF_REG_2, 0, 0, HEAD),
		INSN(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_KFUNC_CALL, 1, kfunc),

		/* If the frame begins elsewhere now, move its start, and keep the verdict. */
		INSN(BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_10, HEAD, 0),
		INSN(BPF_JMP32 | BPF_JEQ | BPF_K, BPF_REG_2, 0, 4, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_6, 0, 0),
		INSN(BPF_ALU | BPF_MOV | BPF_X, BPF_REG_6, BPF_REG_0, 0, 0),
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_xdp_adjust_head),
		INSN(BPF_ALU | BPF_MOV | BPF_X, BPF_REG_0, BPF_REG_6, 0, 0),

		INSN(BPF_JMP32 | BPF_JNE | BPF_K, BPF_REG_0, 0, 3, XDP_REDIRECT),
		INSN(BPF_LDX | BPF_MEM | BPF_W, BPF_REG_1, BPF_REG_10, IFINDEX, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, 0),
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};
	/* Without this flag a driver refuses the program on a link with a large MTU. */
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_XDP_HAS_FRAGS,
		    .expected_attach_type = BPF_XDP, .fd_array = btfs);
	int fd = bpf_prog_load(BPF_PROG_TYPE_XDP, PROGRAM_NAME, "GPL", code, ARRAY_SIZE(code),
			       &options);

	return fd < 0 ? failed(err, fd, "load the XDP program") : fd;
}

int program_load(struct error *err)
{
	int btf = program_check_btf(err) ?: open_modules_btf(err), ret;

	if (btf < 0)
		return btf;
	ret = find_kfunc(err);
	if (ret >= 0)
		ret = load_code(btf, ret, err);
	close(btf);
	return ret;
}

int program_open(uint32_t id, struct error *err)
{
	struct bpf_prog_info info = {};
	int fd = bpf_prog_get_fd_by_id(id);
	uint32_t len = sizeof(info);

	if (fd < 0)
		return failed(err, fd, "tell whose XDP program it runs");
	if (!bpf_obj_get_info_by_fd(fd, &info, &len) && !strcmp(info.name, PROGRAM_NAME))
		return fd;
	close(fd);
	return error_set(err, -EBUSY, "it runs another XDP program (ID %u%s%s)", id,
			 *info.name ? ", " : "", info.name);
}
