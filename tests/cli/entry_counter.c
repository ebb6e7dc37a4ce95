/* Preloaded into a program, this adds a line to the file that ENTRIES_READ names: how many entries
 * of directories the program has read. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static atomic_long entries;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
struct dirent64 *readdir64(DIR *folder)
{
    static struct dirent64 *(*_Atomic real)(DIR *);
    if (!real)
        real = (struct dirent64 * (*)(DIR *)) dlsym(RTLD_NEXT, "readdir64");
    struct dirent64 *entry = real(folder);
    entries += entry != NULL;
    return entry;
}

__attribute__((destructor)) static void report(void)
{
    const char *path = getenv("ENTRIES_READ");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    fprintf(file, "%ld\n", entries);
    fclose(file);
}
