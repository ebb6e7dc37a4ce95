#pragma once

#include <time.h>

/* Monotonic: only differences mean anything. */
static inline double clock_seconds(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Returns the seconds since `*mark`, and moves the mark to now. */
static inline double clock_lap(double *mark)
{
    double before = *mark;
    *mark = clock_seconds();
    return *mark - before;
}
