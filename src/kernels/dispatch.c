/* Chooses the set of kernels that suits the processor. */
#include <stdlib.h>
#include <strings.h>

#include "kernels/blas_threads.h"
#include "kernels/kernels.h"

extern const struct kernels avx512_kernels, avx2_kernels, blas_kernels;

const struct kernels *kernels_available(size_t index)
{
    const struct kernels *sets[3];
    size_t count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f"))
            sets[count++] = &avx512_kernels;
        sets[count++] = &avx2_kernels;
    }
#endif
    sets[count++] = &blas_kernels;
    blas_use_one_thread();
    return index < count ? sets[index] : NULL;
}

const struct packed_kernels *kernels_int16(const struct kernels *kernels)
{
#if defined(__x86_64__)
    if (kernels == &avx512_kernels && !__builtin_cpu_supports("avx512vnni"))
        return NULL;
#endif
    return kernels->int16;
}

const struct kernels *kernels_choose(struct error *err)
{
    const char *wanted = getenv("FEDAVG_KERNELS");
    const struct kernels *kernels;
    for (size_t i = 0; (kernels = kernels_available(i)); i++)
        if (!wanted || !*wanted || strcasecmp(wanted, kernels->name) == 0)
            return kernels;
    error_set(err, ERROR_USAGE, 0, "FEDAVG_KERNELS is '%s', but this processor runs only:", wanted);
    for (size_t i = 0; (kernels = kernels_available(i)); i++)
        error_append(err, " %s", kernels->name);
    return NULL;
}
