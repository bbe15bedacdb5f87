// SPDX-License-Identifier: GPL-2.0-only
/* The input is a configuration file, for qlbadm's reader. */

#include <string.h>

#include "fuzz.h"
#include "qlbadm/file/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct config config = {};
	struct error err = {};
	struct document doc;

	if (!document_parse(&doc, "fuzz", data, len, &err))
		read_config(&doc, &config);
	if (doc.failed && strncmp(err.text, "fuzz", strlen("fuzz")))
		insist("a refusal names the file");
	config_free(&config);
	document_free(&doc);
	return 0;
}
