/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What lets the codec and the rules build both in the kernel and in user space. */
#ifndef QLB_PORTABLE_H
#define QLB_PORTABLE_H

#include <linux/types.h>

#ifdef __KERNEL__
#include <linux/compiler.h>
#include <linux/string.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;

#define likely(x)	__builtin_expect(!!(x), 1)
#define unlikely(x)	__builtin_expect(!!(x), 0)

#define __uninitialized
#endif

/* Loads from any alignment, and keeps the bytes in memory order. */
static inline u64 qlb_load_word(const u8 *bytes)
{
	u64 word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

#endif
