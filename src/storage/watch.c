#include "storage/watch.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum { EAGER_WAKINGS = 8 };

/* True if the watch is new, so that a name may have appeared just before it. */
static bool aim(struct watch *watch, const char *root, const char *folder)
{
    if (watch->started && strcmp(watch->folder, folder) == 0)
        return false;
    if (!watch->started)
        watch->descriptor = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    else if (watch->folder_watch >= 0)
        (void)inotify_rm_watch(watch->descriptor, watch->folder_watch);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, folder);
    snprintf(watch->folder, sizeof watch->folder, "%s", folder);
    watch->folder_watch = inotify_add_watch(watch->descriptor, path, IN_CREATE | IN_MOVED_TO);
    watch->started = true;
    return true;
}

static bool drain(const struct watch *watch, const char *prefix)
{
    _Alignas(struct inotify_event) char buffer[8192];
    bool relevant = false;
    for (ssize_t size; (size = read(watch->descriptor, buffer, sizeof buffer)) > 0;) {
        for (const char *next = buffer; next < buffer + size;) {
            const struct inotify_event *event = (const void *)next;
            relevant |= event->len == 0 || starts_with(event->name, prefix);
            next += sizeof *event + event->len;
        }
    }
    return relevant;
}

void watch_wait(struct watch *watch, const char *root, const char *folder, const char *prefix,
                int64_t timeout_ms)
{
    if (aim(watch, root, folder))
        return;
    const double deadline = clock_seconds() + (double)timeout_ms / 1000;
    struct pollfd events = {.fd = watch->descriptor, .events = POLLIN}; /* Ignored if negative. */
    const int nap_ms = (int)timeout_ms / 4;
    for (int wakings = 1;
         timeout_ms > 0 && poll(&events, 1, (int)timeout_ms) > 0 && !drain(watch, prefix);
         wakings++) {
        /* Or each of many workers would be woken by each of the others. */
        if (wakings >= EAGER_WAKINGS && poll(NULL, 0, nap_ms) < 0)
            return;
        timeout_ms = (int64_t)((deadline - clock_seconds()) * 1000);
    }
}

void watch_close(struct watch *watch)
{
    if (watch->started && watch->descriptor >= 0)
        close(watch->descriptor);
    *watch = (struct watch){0};
}
