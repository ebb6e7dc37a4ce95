/* Whom to ask for a bucket, and as whom: from the AWS_* variables and the files of the AWS tools.
 * No metadata service is asked, and no program is run. */
#pragma once

#include "base/error.h"

/* Of buckets and regions, which become part of a host's name. */
#define S3_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

/* Each is "" if it is not given. */
struct s3_account {
    char *key_id, *secret, *token;
    char *region, *endpoint, *certificates;
};

/* Release whether it succeeds or not. */
bool s3_account_find(struct s3_account *account, struct error *err);
void s3_account_release(struct s3_account *account);
