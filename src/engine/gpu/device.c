#include "engine/gpu/device.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/terminal.h"
#include "engine/gpu/kernels/source.h"

const char kernel_source[] = KERNEL_SOURCE;

#define KERNEL_NAME(name, kind, arrays) #name,
const char *const kernel_names[] = {KERNELS(KERNEL_NAME)};

static bool find_index(const struct runtime *runtime, const char *wanted, size_t *index,
                       struct error *err)
{
    const char *number = strchr(wanted, ':');
    int64_t given = 0;
    size_t devices = 0, gpus = 0;
    if (number && !match_numbers(number, ":#", &given))
        return fail_usage(err, "after the colon comes the number of a device, from 0");
    if (!runtime->count(&devices, &gpus, err))
        return false;
    *index = (size_t)given;
    return *index < devices ||
           fail_usage(err, "there %s only %zu such device%s, numbered from 0",
                      devices == 1 ? "is" : "are", devices, devices == 1 ? "" : "s");
}

struct device *device_open(const struct runtime *runtime, const char *wanted, struct error *err)
{
    size_t index = 0;
    struct device *device =
        find_index(runtime, wanted, &index, err) ? allocate(1, runtime->size, err) : NULL;
    if (!device) {
        error_prefix(err, "device_name is '%s'", wanted);
        return NULL;
    }
    device->runtime = runtime;
    device->name = name_of("%s:%zu", runtime->name, index);
    runtime->open(device, index);
    if (device_check(device, err))
        return device;
    device_close(device);
    return NULL;
}

void device_close(struct device *device)
{
    if (!device)
        return;
    device_release_all(device);
    device->runtime->close(device);
    free(device);
}

bool device_fail(struct device *device, const char *format, ...)
{
    if (device->has_failed)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->error.message, sizeof device->error.message, format, arguments);
    va_end(arguments);
    device->has_failed = true;
    return false;
}

bool device_check(const struct device *device, struct error *err)
{
    return !device->has_failed || fail(err, "%s: %s", device->name.text, device->error.message);
}

struct buffer *device_plan(struct device *device, size_t count, size_t size)
{
    struct error err;
    struct buffer *buffer = allocate(1, sizeof *buffer, &err);
    if (!buffer) {
        device_fail(device, "%s", err.message);
        return &device->stand_in;
    }
    buffer->next = device->buffers;
    device->buffers = buffer;
    device_grow(device, buffer, count, size);
    return buffer;
}

struct buffer *device_plan_table(struct device *device, const void *contents, size_t count,
                                 size_t size)
{
    struct buffer *buffer = device_plan(device, count, size);
    buffer->contents = contents;
    return buffer;
}

void device_grow(struct device *device, struct buffer *buffer, size_t count, size_t size)
{
    assert(!buffer->is_reserved);
    if (count > INT32_MAX)
        device_fail(device, "it needs an array of %zu values, and a GPU's have at most %d", count,
                    INT32_MAX);
    buffer->bytes = max_size(buffer->bytes, size_product(count, size));
}

size_t device_spare_bytes(struct device *device)
{
    if (device->runtime->measure && !device->has_failed)
        device->runtime->measure(device);
    return device->spare_bytes;
}

static bool is_pending(const struct buffer *buffer)
{
    return buffer->bytes > 0 && !buffer->is_reserved;
}

bool device_reserve(struct device *device, struct error *err)
{
    size_t total = 0, largest = 0;
    for (struct buffer *buffer = device->buffers; buffer; buffer = buffer->next) {
        const size_t bytes = is_pending(buffer) ? buffer->bytes : 0;
        total = size_sum(total, bytes);
        largest = max_size(largest, bytes);
    }
    if (total > 0 && total > device_spare_bytes(device))
        device_fail(device, "it needs %s of the device's memory, and at most %s is free",
                    format_bytes((double)total).text,
                    format_bytes((double)device->spare_bytes).text);
    if (largest > device->largest_buffer)
        device_fail(device, "it needs %s in one piece, and the device allows %s",
                    format_bytes((double)largest).text,
                    format_bytes((double)device->largest_buffer).text);
    for (struct buffer *buffer = device->buffers; buffer && !device->has_failed;
         buffer = buffer->next) {
        if (!is_pending(buffer))
            continue;
        device->runtime->allocate(device, buffer);
        device->spare_bytes -= buffer->is_reserved ? buffer->bytes : 0;
        if (buffer->contents)
            device_upload(device, buffer, 0, buffer->contents, buffer->bytes);
        else
            device_clear(device, buffer);
    }
    return device_check(device, err);
}

void device_release(struct device *device, struct buffer *buffer)
{
    if (!buffer->is_reserved)
        return;
    device->runtime->release(device, buffer);
    device->spare_bytes += buffer->bytes;
    buffer->is_reserved = false;
}

void device_release_all(struct device *device)
{
    for (struct buffer *buffer; (buffer = device->buffers); free(buffer)) {
        device->buffers = buffer->next;
        device_release(device, buffer);
    }
}

void device_clear(struct device *device, const struct buffer *buffer)
{
    if (!device->has_failed)
        device->runtime->clear(device, buffer);
}

void device_upload(struct device *device, const struct buffer *to, size_t offset, const void *from,
                   size_t bytes)
{
    assert(device->has_failed || offset + bytes <= to->bytes);
    if (!device->has_failed && bytes > 0)
        device->runtime->upload(device, to, offset, from, bytes);
}

void device_download(struct device *device, const struct buffer *from, size_t offset, void *to,
                     size_t bytes)
{
    assert(device->has_failed || offset + bytes <= from->bytes);
    if (!device->has_failed && bytes > 0)
        device->runtime->download(device, from, offset, to, bytes);
    if (device->has_failed)
        memset(to, 0xff, bytes);
}

void device_launch(struct device *device, const struct launch *launch)
{
    if (!device->has_failed && launch->teams > 0)
        device->runtime->launch(device, launch);
}

void device_change_lane(struct device *device, enum lane lane)
{
    if (!device->has_failed && device->runtime->change_lane)
        device->runtime->change_lane(device, lane);
}
