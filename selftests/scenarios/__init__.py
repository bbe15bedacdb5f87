# SPDX-License-Identifier: GPL-2.0-only
"""Each module is a topic; selftests/run imports them all."""
