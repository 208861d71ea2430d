/* One file over HTTP. libcurl is loaded only now, since it brings thirty libraries with it. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* `total` is 0 while it is unknown. The last call for a file has `done` equal to it. */
typedef void download_progress(const char *file, uint64_t done, uint64_t total);

struct download {
	const char *url;
	const char *token; /* or NULL. It is not sent on to another host */
	const char *name;
	FILE *to; /* NULL asks only for the headers */
	download_progress *progress;

	long http_status;
	char commit[64];       /* from the hub's headers, or empty */
	char linked_etag[128]; /* of a file that is stored elsewhere */
	char etag[128];
	char sha256[65]; /* of what was written */
};

/* A status other than 200 is no error here, and writes nothing. */
int download_file(struct download *download, struct error *error);
