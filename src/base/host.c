#include "base/host.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/size.h"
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
    /* The main thread's file, since qemu-user makes up a process's own /proc/PID/stat. */
    snprintf(path, sizeof path, "/proc/%" PRId64 "/task/%" PRId64 "/stat", pid, pid);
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
                allowed + strcspn(allowed, DIGITS));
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

double host_process_seconds(int64_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid((pid_t)pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return NAN;
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* Reads a limit from one cgroup's folder. Gives SIZE_MAX if it sets none. */
typedef size_t limit_reader(const char *folder);

/* The word at `index` of a cgroup's file, or 0 if that is no positive number, as "max" is not. */
static size_t read_setting(const char *folder, const char *name, int index)
{
    char path[PATH_MAX + 64], line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    read_line(path, "", line, sizeof line);
    const long long number = strtoll(line + (index ? strcspn(line, " ") : 0), NULL, 10);
    return number > 0 ? (size_t)number : 0;
}

/* Version 2 of cgroups has the first of each pair of files, and version 1 the second. */
static size_t read_cores(const char *folder)
{
    size_t quota = read_setting(folder, "cpu.max", 0) + read_setting(folder, "cpu.cfs_quota_us", 0);
    size_t period =
        read_setting(folder, "cpu.max", 1) + read_setting(folder, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? divide_up(quota, period) : SIZE_MAX;
}

static size_t read_bytes(const char *folder)
{
    size_t bytes =
        read_setting(folder, "memory.max", 0) + read_setting(folder, "memory.limit_in_bytes", 0);
    return bytes > 0 ? bytes : SIZE_MAX;
}

/* The tightest limit on the way from each of our cgroups to its root. */
static size_t cgroup_limit(limit_reader *read)
{
    static const char root[] = "/sys/fs/cgroup/";
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX], folder[sizeof root + PATH_MAX];
    size_t limit = SIZE_MAX;
    while (groups && fgets(line, sizeof line, groups)) { /* number:controllers:/path */
        const char *controllers = strchr(line, ':'),
                   *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path)
            continue;
        snprintf(folder, sizeof folder, "%s%.*s%.*s", root, (int)(path - controllers), controllers,
                 (int)strcspn(path + 1, "\n"), path + 1);
        for (char *end = strchr(folder, '\0'); end >= folder + strlen(root);
             end = strrchr(folder, '/')) {
            *end = '\0';
            limit = min_size(limit, read(folder));
        }
    }
    if (groups)
        fclose(groups);
    return limit;
}

size_t host_usable_bytes(void)
{
    const long pages = sysconf(_SC_PHYS_PAGES), page_size = sysconf(_SC_PAGESIZE);
    return min_size(pages > 0 && page_size > 0 ? size_product((size_t)pages, (size_t)page_size)
                                               : SIZE_MAX,
                    cgroup_limit(read_bytes));
}

static size_t status_bytes(const char *label)
{
    char line[64];
    read_line("/proc/self/status", label, line, sizeof line);
    return size_product(strtoull(line + strcspn(line, DIGITS), NULL, 10), 1024);
}

size_t host_resident_bytes(void)
{
    return status_bytes("RssAnon:");
}

static size_t room_under(int resource, const char *label)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    return limit.rlim_cur - min_size(limit.rlim_cur, status_bytes(label));
}

size_t host_address_room(void)
{
    return min_size(room_under(RLIMIT_AS, "VmSize:"), room_under(RLIMIT_DATA, "VmData:"));
}

/* Not getrusage(), whose peak survives exec and so can be that of whoever started us. */
size_t host_peak_bytes(void)
{
    return status_bytes("VmHWM:");
}

size_t host_usable_cores(void)
{
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long cores = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return min_size(cores > 0 ? (size_t)cores : 1, cgroup_limit(read_cores));
}
