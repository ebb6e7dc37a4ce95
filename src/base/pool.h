/* A fixed set of threads that share out numbered tasks. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct pool;

/* `thread` is below pool_capacity() and picks scratch memory. No result may depend on it. */
typedef void task_function(void *context, size_t task, size_t thread);

/* The caller of pool_run() counts as one of the threads. */
struct pool *pool_create(size_t threads, struct error *err);
void pool_destroy(struct pool *pool);
size_t pool_capacity(const struct pool *pool);

/* How many run at present. Work may be cut up by this, but only in ways that keep its bits. */
size_t pool_threads(const struct pool *pool);

/* Goes on with this many threads, up to the number that the pool was created with. */
bool pool_resize(struct pool *pool, size_t threads, struct error *err);

/* Runs tasks 0 to count - 1 with denormals flushed to zero, and returns when all are done. */
void pool_run(struct pool *pool, size_t count, task_function *function, void *context);
