#include "run/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "privacy/signer.h"
#include "update/update.h"

struct file_name file_name_from(const char *pattern, const int64_t numbers[MAX_NAME_NUMBERS])
{
    struct file_name name = {""};
    for (size_t used = 0; *pattern && used <= MAX_NAME_NUMBERS; used++) {
        size_t plain = strcspn(pattern, "#");
        append_text(name.text, sizeof name.text, "%.*s", (int)plain, pattern);
        pattern += plain;
        if (*pattern == '#' && used < MAX_NAME_NUMBERS) {
            append_text(name.text, sizeof name.text, "%" PRId64, numbers[used]);
            pattern++;
        }
    }
    return name;
}

struct file_name file_name_in(const char *folder, const char *name)
{
    struct file_name joined;
    snprintf(joined.text, sizeof joined.text, "%s%s%s", folder, *folder ? "/" : "", name);
    return joined;
}

struct file_name global_model_name(int64_t owner, int64_t round)
{
    if (round < 0)
        return file_name_in("", INITIAL_FILE);
    return owner < 0 ? file_name(GLOBAL_PATTERN, round) : file_name(UPDATE_PATTERN, owner, round);
}

struct file_name final_model_name(int64_t owner)
{
    return file_name(owner < 0 ? FINAL_FILE : OWN_FINAL_PATTERN, owner);
}

struct file_name final_metrics_name(int64_t owner)
{
    return file_name(owner < 0 ? FINAL_METRICS_FILE : OWN_FINAL_METRICS_PATTERN, owner);
}

struct file_name sidecar_name_by(const struct checkpoint *owner, const char *key, int64_t round)
{
    int64_t checksum = (uint32_t)strtoul(checkpoint_text(owner, key), NULL, 16);
    if (strcmp(key, MESSAGES_KEY) == 0) /* Among thousands, two checksums may well be equal. */
        checksum += (int64_t)fmin(fmax(checkpoint_number(owner, "worker", 0), 0), 1e6) << 32;
    return file_name(STATE_FOLDER "/" SIDECAR_PATTERN, round, checksum);
}

/* A forged heartbeat can hold a run up or leave a member out, but so can removing files. */
int64_t author_of_file(const char *name)
{
    static const struct {
        const char *pattern;
        size_t place; /* Of the id among its numbers. */
    } owned[] = {
        {UPDATE_PATTERN},
        {OWN_FINAL_PATTERN},
        {OWN_FINAL_METRICS_PATTERN},
        {CROSS_SITE_PATTERN},
        {STATE_FOLDER "/" SITE_PATTERN},
        {STATE_FOLDER "/" SENT_PATTERN},
        {STATE_FOLDER "/" WITNESS_PATTERN},
        {STATE_FOLDER "/" SCORES_PATTERN, 1},
        {STATE_FOLDER "/" ADDEND_PATTERN, 1},
        {STEPS_FOLDER "/" MESSAGE_PATTERN, 3},
    };
    int64_t numbers[MAX_NAME_NUMBERS];
    if (starts_with(name, HEARTBEAT_FOLDER "/") || starts_with(name, SIGNATURES_FOLDER "/") ||
        strcmp(name, ROSTER_FILE) == 0)
        return NOT_SIGNED;
    if (starts_with(name, MASKS_FOLDER "/") &&
        match_numbers(strchrnul(name, '_'), "_" SAID_PATTERN, numbers))
        return numbers[3];
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        if (match_numbers(name, owned[i].pattern, numbers))
            return numbers[owned[i].place];
    return ANY_MEMBER;
}
