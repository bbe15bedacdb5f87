// SPDX-License-Identifier: GPL-2.0-only
/*
 * The kernel's own gcov support, as a module. Debian's kernel is built without it, and the debug
 * kernel is too slow to run every scenario.
 */

#include <linux/module.h>

/* A module has only one init function, so ours calls those of the files below. */
#undef device_initcall
#define device_initcall(...)

#undef pr_fmt
#include "base.c"
#include "fs.c"
#include "gcc_4_7.c"
#include "gcc_base.c"

/* A kernel without gcov runs no constructors, which is how an object announces its counters. */
static int run_constructors(struct notifier_block *block, unsigned long state, void *data)
{
	const struct module *module = data;
	const struct mod_kallsyms *table = module->kallsyms;
	unsigned int i;

	for (i = 0; state == MODULE_STATE_COMING && i < table->num_symtab; i++)
		if (str_has_prefix(table->strtab + table->symtab[i].st_name, "_sub_I_"))
			((void (*)(void))table->symtab[i].st_value)();
	return NOTIFY_OK;
}

static struct notifier_block constructors = { .notifier_call = run_constructors };

static int __init start(void)
{
	return gcov_init() ?: gcov_fs_init() ?: register_module_notifier(&constructors);
}
module_init(start);

MODULE_DESCRIPTION("gcov for a kernel that lacks it");
MODULE_LICENSE("GPL");
