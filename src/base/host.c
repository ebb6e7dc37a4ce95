#include "base/host.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

/* Finds the first line that starts with `prefix`. Leaves "" if there is none. */
static bool read_line(const char *path, const char *prefix, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, size, file))
        found = starts_with(line, prefix);
    if (file)
        fclose(file);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    return found;
}

/* In clock ticks since boot; -1 if the process is gone or a zombie. */
static int64_t start_time(int64_t pid)
{
    char path[64], line[1024];
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    const char *field = read_line(path, "", line, sizeof line) ? strrchr(line, ')') : NULL;
    if (!field || starts_with(field, ") Z"))
        return -1;
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : -1;
}

struct process_identity host_this_process(void)
{
    struct process_identity self = {.pid = getpid(), .started = start_time(getpid())};
    if (gethostname(self.host, sizeof self.host - 1) != 0)
        strcpy(self.host, "unknown");
    make_printable(self.host);
    char boot[48], allowed[96];
    read_line("/proc/self/status", "Cpus_allowed_list:", allowed, sizeof allowed);
    append_text(self.cores, sizeof self.cores, "%s:%s", self.host,
                allowed + strcspn(allowed, "0123456789"));
    struct stat namespace;
    if (self.started >= 0 && read_line("/proc/sys/kernel/random/boot_id", "", boot, sizeof boot) &&
        stat("/proc/self/ns/pid", &namespace) == 0)
        snprintf(self.system, sizeof self.system, "%s/%ju", boot, (uintmax_t) namespace.st_ino);
    return self;
}

bool host_process_runs(int64_t pid, int64_t started)
{
    return started >= 0 && start_time(pid) == started;
}

static size_t cores_in_quota(const char *quota, const char *period)
{
    long long time = strtoll(quota, NULL, 10), every = strtoll(period, NULL, 10);
    return time > 0 && every > 0 ? divide_up((size_t)time, (size_t)every) : SIZE_MAX;
}

static size_t cgroup_cores(void)
{
    char group[PATH_MAX], path[PATH_MAX + 32], quota[64], period[64];
    read_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", quota, sizeof quota);
    read_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", period, sizeof period);
    size_t cores = cores_in_quota(quota, period);

    /* Under version 2 the tightest quota on the way to the root applies. */
    if (!read_line("/proc/self/cgroup", "0::", group, sizeof group))
        return cores;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group + strlen("0::"));
        if (read_line(path, "", quota, sizeof quota))
            cores = min_size(cores, cores_in_quota(quota, quota + strcspn(quota, " ")));
    }
    return cores;
}

size_t host_usable_cores(void)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long cores = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return min_size(cores > 0 ? (size_t)cores : 1, cgroup_cores());
}
