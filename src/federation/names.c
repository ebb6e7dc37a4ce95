#include "federation/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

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

struct file_name combined_name(int64_t round)
{
    return round < 0 ? file_name_in("", INITIAL_FILE) : file_name(COMBINED_PATTERN, round);
}

struct file_name companion_name(const struct checkpoint *owner, int64_t round)
{
    uint32_t checksum = (uint32_t)strtoul(checkpoint_text(owner, "companion"), NULL, 16);
    return file_name(STATE_FOLDER "/" COMPANION_PATTERN, round, checksum);
}
