#include "checkpoint/checksum.h"

#include <assert.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

uint32_t checksum_add(uint32_t checksum, const void *data, size_t size)
{
    return size > 0 ? libdeflate_crc32(checksum, data, size) : checksum;
}

static uint32_t add_string(uint32_t checksum, const char *text)
{
    return checksum_add(checksum, text, strlen(text) + 1);
}

bool checksum_begin(const struct checkpoint *checkpoint, uint32_t *checksum, struct error *err)
{
    json_t *keys = json_sorted_keys(checkpoint->metadata, err);
    if (!keys)
        return false;
    *checksum = 0;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        if (strcmp(key, CHECKSUM_KEY) != 0)
            *checksum = add_string(add_string(*checksum, key), checkpoint_text(checkpoint, key));
    }
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        *checksum = add_string(add_string(*checksum, tensor->name), tensor_describe(tensor).text);
    }
    json_decref(keys);
    return true;
}

static bool add_slice(void *checksum, const struct tensor *tensor, const void *data, size_t count,
                      struct error *err)
{
    (void)err;
    *(uint32_t *)checksum = checksum_add(*(uint32_t *)checksum, data, bytes_of(tensor, count));
    return true;
}

bool checksum_add_tensors(const struct checkpoint *checkpoint, uint32_t *checksum,
                          struct error *err)
{
    return checkpoint_scan(checkpoint, add_slice, checksum, err);
}

void checksum_extend(struct tensor_checksum *checksum, const void *data, size_t size)
{
    checksum->value = checksum_add(checksum->value, data, size);
    checksum->bytes += size;
}

bool checksum_join(const struct checkpoint *checkpoint, const struct tensor_checksum *parts,
                   uint32_t *checksum, struct error *err)
{
    if (!checksum_begin(checkpoint, checksum, err))
        return false;
    for (size_t i = 0; i < checkpoint->count; i++) {
        assert(parts[i].bytes == checkpoint->tensors[i].bytes);
        *checksum = (uint32_t)crc32_combine(*checksum, parts[i].value, (z_off_t)parts[i].bytes);
    }
    return true;
}

struct checksum_text checksum_format(uint32_t checksum)
{
    struct checksum_text text;
    snprintf(text.text, sizeof text.text, "%08" PRIx32, checksum);
    return text;
}
