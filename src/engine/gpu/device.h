/* A GPU, behind a thin runtime: one table, with a row for CUDA and one for OpenCL.
 *
 * Work is queued, and done in order. After a failure the device does nothing more, and
 * device_check() reports it. So those who queue work need no checks of their own. */
#pragma once

#include "base/size.h"
#include "base/text.h"
#include "engine/gpu/kernels.h"

/* Memory on the device, which owns it. */
struct buffer {
    size_t bytes;
    union {
        void *object;               /* OpenCL's. */
        unsigned long long address; /* CUDA's. */
    };
    bool is_reserved;
    const void *contents; /* What it is filled with once it is reserved, or NULL for zeros. */
    struct buffer *next;
};

struct launch {
    enum kernel kernel;
    uint32_t teams, members; /* The latter is a power of two, up to GROUP_THREADS. */
    const void *arguments;
    size_t argument_bytes;
    const struct buffer *arrays[MAX_KERNEL_ARRAYS]; /* Some may be NULL. */
    size_t array_count;
};

/* Launches that are put aside follow all earlier ones, but later ones in the main lane need not
 * follow them until the lanes are joined. */
enum lane { LANE_MAIN, LANE_ASIDE, LANES_JOINED };

/* Each runtime's own struct starts with this. */
struct device {
    const struct runtime *runtime;
    struct name name;   /* Such as "cuda:0 (NVIDIA H100)". */
    const char *caveat; /* For its user, or NULL. */
    size_t spare_bytes, largest_buffer;
    bool has_tensor_cores;

    struct buffer *buffers, stand_in;
    double operations; /* Of floating point, in the matrix products queued so far. */
    bool has_failed;
    struct error error;
};

/* A function that fails calls device_fail(). */
struct runtime {
    const char *name;
    size_t size;                                                  /* Of its struct. */
    bool (*count)(size_t *devices, size_t *gpus, struct error *); /* The GPUs come first. */
    void (*open)(struct device *, size_t index);
    void (*close)(struct device *); /* Also after open() has failed. */

    void (*measure)(struct device *); /* Brings spare_bytes up to date. NULL if it cannot. */
    void (*allocate)(struct device *, struct buffer *); /* Sets is_reserved. */
    void (*release)(struct device *, struct buffer *);
    void (*clear)(struct device *, const struct buffer *);
    /* Once these return, the host's memory is free to use. Offsets are in bytes. */
    void (*upload)(struct device *, const struct buffer *, size_t offset, const void *, size_t);
    void (*download)(struct device *, const struct buffer *, size_t offset, void *, size_t);

    void (*launch)(struct device *, const struct launch *);
    void (*change_lane)(struct device *, enum lane); /* NULL if it has one queue. */

    /* Between the first two, launches are only noted. NULL if it cannot record. */
    void (*begin_recording)(struct device *);
    void *(*end_recording)(struct device *);
    void (*replay)(struct device *, void *recording);
    void (*forget)(struct device *, void *recording);
};

extern const struct runtime cuda_runtime, opencl_runtime;

/* With its kernels compiled. `wanted` is as device_name spells it. */
struct device *device_open(const struct runtime *runtime, const char *wanted, struct error *err);
void device_close(struct device *device);

/* The first failure is the one that is kept. Returns false. */
PRINTF_LIKE(2, 3) bool device_fail(struct device *device, const char *format, ...);
bool device_check(const struct device *device, struct error *err);

/* Buffers are planned first, and may grow meanwhile. Reserving then gives each its memory, zeroed,
 * or says how much they would need. A buffer is never NULL, and kernels index it in 31 bits. */
struct buffer *device_plan(struct device *device, size_t count, size_t size);
struct buffer *device_plan_table(struct device *device, const void *contents, size_t count,
                                 size_t size);
void device_grow(struct device *device, struct buffer *buffer, size_t count, size_t size);
bool device_reserve(struct device *device, struct error *err);
void device_release(struct device *device, struct buffer *buffer); /* It stays planned. */
void device_release_all(struct device *device);

/* Under OpenCL this cannot allow for what other programs hold. */
size_t device_spare_bytes(struct device *device);

void device_clear(struct device *device, const struct buffer *buffer);
void device_upload(struct device *device, const struct buffer *to, size_t offset, const void *from,
                   size_t bytes);
/* Waits for the queue. After a failure it gives bytes that make floats NaN. */
void device_download(struct device *device, const struct buffer *from, size_t offset, void *to,
                     size_t bytes);

void device_launch(struct device *device, const struct launch *launch);
void device_change_lane(struct device *device, enum lane lane);

/* Each kernel's signature, for the compiler to hold LAUNCH() to. */
#define KERNEL_SIGNATURE(name, kind, arrays)             \
    typedef struct kind##_arguments arguments_of_##name; \
    enum { ARRAYS_OF_##name = (arrays) };
KERNELS(KERNEL_SIGNATURE)

#define LAUNCH(device, name, threads, ...) LAUNCH_TEAMS(device, name, threads, 1, __VA_ARGS__)
#define LAUNCH_TEAMS(device, name, teams, members, arguments, ...)                            \
    do {                                                                                      \
        const arguments_of_##name given = (arguments);                                        \
        _Static_assert(COUNT_OF(((const void *[]){__VA_ARGS__})) == ARRAYS_OF_##name, #name); \
        device_launch(device, &(struct launch){KERNEL_##name,                                 \
                                               (uint32_t)(teams),                             \
                                               (uint32_t)(members),                           \
                                               &given,                                        \
                                               sizeof given,                                  \
                                               {__VA_ARGS__},                                 \
                                               ARRAYS_OF_##name});                            \
    } while (0)
