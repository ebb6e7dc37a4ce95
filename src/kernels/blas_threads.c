/* Keeps OpenBLAS on one thread, so that our pool decides the bits.
 *
 * Asking it to is not enough. As it is loaded it starts a thread for each core, and each of those
 * spins for a tenth of a second and maps a large buffer, retrying for ever under `ulimit -v`. It
 * counts the cores that it may run on, so it is loaded while we allow ourselves only one. */
#include "kernels/blas_threads.h"

#include CBLAS_HEADER
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

static cpu_set_t allowed;
static bool narrowed;

static void before_libraries_start(void)
{
    const int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t one = {0};
    CPU_SET((size_t)core, &one);
    narrowed = sched_setaffinity(0, sizeof one, &one) == 0;
}

__attribute__((used,
               section(".preinit_array"))) static void (*const hook)(void) = before_libraries_start;

__attribute__((constructor)) static void after_libraries_start(void)
{
    if (narrowed)
        (void)sched_setaffinity(0, sizeof allowed, &allowed); /* It was ours a moment ago. */
}

/* A build of OpenBLAS with OpenMP goes by OpenMP's count, of which each thread has its own. */
static void limit_openmp(void)
{
    static _Thread_local bool limited;
    void (*set_threads)(int) = limited ? NULL : dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (set_threads)
        set_threads(1);
    limited = true;
}

void blas_use_one_thread(void)
{
    limit_openmp();
    openblas_set_num_threads(1);
}

/* A build of OpenBLAS without threads may hand two callers the same buffer, so they take turns. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

void blas_enter(void)
{
    limit_openmp();
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        pthread_mutex_lock(&turn);
}

void blas_leave(void)
{
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        pthread_mutex_unlock(&turn);
}
