/* AWS Signature Version 4, for S3. libcurl's own differs from one version to the next. */
#pragma once

#include "storage/bucket/http.h"
#include "storage/bucket/keys.h"

/* The value of the header Authorization. Release with free(). The request must be in canonical
 * form already: its query and its headers sorted, their names in lower case, and x-amz-date and
 * x-amz-content-sha256 among them. */
char *sigv4_authorization(const struct http_request *request, const struct keys *keys,
                          const char *region, struct error *err);
