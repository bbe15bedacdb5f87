/* SPDX-License-Identifier: GPL-2.0-only */
/* The words for the enums of <linux/qlb.h>, as lists for words_at() and words_find(). */
#ifndef QLB_TOOLS_NAMES_H
#define QLB_TOOLS_NAMES_H

extern const char *const mode_names[];
extern const char *const id_source_names[];
extern const char *const record_type_names[];
extern const char *const affinity_names[];
extern const char *const unknown_id_names[];
extern const char *const switch_names[];
extern const char *const bypass_guard_names[];
extern const char *const guard_action_names[];
extern const char *const hairpin_names[];
extern const char *const placement_names[];
extern const char *const format_names[];
extern const char *const state_names[];
extern const char *const health_names[];
extern const char *const cid_check_names[];
extern const char *const stray_answer_names[];
extern const char *const move_names[];
extern const char *const packet_names[];
extern const char *const action_names[];
extern const char *const ejection_names[];
extern const char *const flow_action_names[];
extern const char *const flow_reason_names[];

#endif
