/* Whom to ask for a bucket, as whom and in what way: from the settings of the AWS tools. */
#pragma once

#include "storage/bucket/credentials.h"

/* Of buckets and regions, which become part of a host's name. */
#define S3_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

struct s3_account {
    struct credentials *credentials;
    char *url, *host; /* Of the bucket. */
    char *region;
    char *certificates, *encryption, *kms_key; /* Each is "" if it is not given. */
    bool sends_checksums;
};

/* Asks nothing of the store. Release whether it succeeds or not. */
bool s3_account_find(struct s3_account *account, const char *bucket, struct error *err);
void s3_account_release(struct s3_account *account);
