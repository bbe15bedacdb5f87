/* SPDX-License-Identifier: GPL-2.0-only */
/* How a command describes itself, and what it is given to run with. */
#ifndef QLB_TOOLS_COMMAND_H
#define QLB_TOOLS_COMMAND_H

#include <errno.h>

#include "common/model/state.h"
#include "common/yaml/node.h"

#define EXIT_USAGE 2
#define EXIT_DIFFERS 3
#define CALL_ARGS_MAX 3

struct flag {
	const char *name;		/* without the dashes */
	const char *value;		/* its name in the help; NULL if it takes none */
	const char *help;
	bool is_list;			/* may be repeated, or hold several with commas */
};

/* One run of the program. */
struct call {
	const char *args[CALL_ARGS_MAX];	/* NULL where absent */
	struct document flags;		/* a map; a failure in it is wrong usage */
	bool json;
	bool answered;			/* the output already tells of the failure */
	int status;			/* to exit with, if the command succeeds */
	struct nl *nl;			/* after call_connect() */
	struct config state;		/* after call_read_state() */
	struct error err;
};

/*
 * A command's function returns 0, or a negative errno with the cause in
 * call->err. Every command also takes --json and --help.
 */
struct command {
	const char *name;		/* one or two words */
	const char *args;		/* for the help */
	size_t min_args, max_args;
	const char *summary;
	const char *details;		/* may be NULL */
	const struct setting *settings;	/* each is a flag too; may be NULL */
	bool lists_keys;		/* its help lists the file's keys */
	const struct flag *flags;	/* ends with an empty one; may be NULL */
	const char *examples;		/* a line for each */
	int (*run)(struct call *call);
};

extern const struct command show_command, apply_command, save_command, service_del_command;
extern const struct command start_command, stop_command, xdp_attach_command;
extern const struct command import_ipvs_command, import_keepalived_command, ipvs_replaced_command;
extern const struct command backend_add_command, backend_set_command, backend_del_command;
extern const struct command backend_drain_command, backend_disable_command, backend_enable_command;
extern const struct command layout_add_command, layout_del_command;
extern const struct command key_gen_command, key_fingerprint_command;
extern const struct command cid_encode_command, cid_decode_command;
extern const struct command cid_publish_command, cid_withdraw_command;
extern const struct command explain_command, ready_command, flows_command, monitor_command;
extern const struct command metrics_command, doctor_command, version_command;

/* Its settings, its own flags and --json, as an array to free that ends with an empty one. */
struct flag *command_flags(const struct command *command);

/* NULL if it was not given. */
const struct node *call_flag(const struct call *call, const char *name);
bool call_switch(const struct call *call, const char *name);
/* A value that may come as a flag or as argument number @index. */
const char *call_value(struct call *call, const char *name, size_t index);
/* Empty if @text is NULL. A bad one is wrong usage, and is called @what. */
struct id call_cid(struct call *call, const char *what, const char *text);

/* Records wrong usage, and returns -EINVAL. */
#define call_misuse(call, ...) ({ document_fail(&(call)->flags, 0, __VA_ARGS__); -EINVAL; })

/* These fail at once if a flag was wrong, so read the flags first. */
int call_connect(struct call *call);
int call_read_state(struct call *call, const char *service, const char *backend);
int call_read_service(struct call *call, const char *service);	/* without its backends */

#endif
