#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* The next job is usually microseconds away, so a thread looks a few times before it sleeps.
 * It yields between looks, which hands a shared core to whoever has work. */
enum { LOOKS_BEFORE_SLEEP = 1000 };

struct helper {
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_size_t jobs_posted, jobs_left_by_helpers, next_task;
    task_function *function; /* NULL tells the helpers to end. */
    void *context;
    size_t task_count, helper_count, capacity;
    struct helper helpers[];
};

/* Denormals cost a hundred cycles each, and Adam's moments decay into them. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
#define get_float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#elif defined(__aarch64__) && !defined(__clang__)
enum { FLUSH_DENORMALS = 1 << 24 };
#define get_float_mode() __builtin_aarch64_get_fpcr()
#define set_float_mode(mode) __builtin_aarch64_set_fpcr(mode)
#else
enum { FLUSH_DENORMALS = 0 };
#define get_float_mode() 0U
#define set_float_mode(mode) (void)(mode)
#endif

static void take_tasks(struct pool *pool, size_t thread)
{
    unsigned mode = get_float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    for (size_t task; (task = atomic_fetch_add(&pool->next_task, 1)) < pool->task_count;)
        pool->function(pool->context, task, thread);
    set_float_mode(mode);
}

static void await_count(struct pool *pool, const atomic_size_t *counter, size_t wanted)
{
    for (int look = 0; look < LOOKS_BEFORE_SLEEP; look++) {
        if (*counter >= wanted)
            return;
        sched_yield();
    }
    pthread_mutex_lock(&pool->mutex);
    while (*counter < wanted)
        pthread_cond_wait(&pool->changed, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}

static void count_up(struct pool *pool, atomic_size_t *counter)
{
    atomic_fetch_add(counter, 1);
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
}

static void *help(void *argument)
{
    struct helper *helper = argument;
    struct pool *pool = helper->pool;
    for (size_t job = 1;; job++) {
        await_count(pool, &pool->jobs_posted, job);
        if (!pool->function)
            return NULL;
        take_tasks(pool, (size_t)(helper - pool->helpers) + 1);
        count_up(pool, &pool->jobs_left_by_helpers);
    }
}

static void end_helpers(struct pool *pool)
{
    pool->function = NULL;
    count_up(pool, &pool->jobs_posted);
    for (; pool->helper_count > 0; pool->helper_count--)
        pthread_join(pool->helpers[pool->helper_count - 1].thread, NULL);
    pool->jobs_posted = 0;
    pool->jobs_left_by_helpers = 0;
}

bool pool_resize(struct pool *pool, size_t threads, struct error *err)
{
    threads = min_size(max_size(threads, 1), pool->capacity);
    if (threads != pool->helper_count + 1)
        end_helpers(pool);
    for (; pool->helper_count + 1 < threads; pool->helper_count++) {
        struct helper *helper = &pool->helpers[pool->helper_count];
        helper->pool = pool;
        int code = pthread_create(&helper->thread, NULL, help, helper);
        if (code != 0)
            return fail_system(err, code, "cannot start %zu threads", threads);
    }
    return true;
}

struct pool *pool_create(size_t threads, struct error *err)
{
    struct pool *pool = allocate(1, sizeof *pool + threads * sizeof(struct helper), err);
    if (!pool)
        return NULL;
    pool->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->capacity = threads;
    if (pool_resize(pool, threads, err))
        return pool;
    pool_destroy(pool);
    return NULL;
}

void pool_destroy(struct pool *pool)
{
    if (pool)
        end_helpers(pool);
    free(pool);
}

size_t pool_capacity(const struct pool *pool)
{
    return pool->capacity;
}

size_t pool_threads(const struct pool *pool)
{
    return pool->helper_count + 1;
}

void pool_run(struct pool *pool, size_t count, task_function *function, void *context)
{
    bool shared = pool->helper_count > 0 && count > 1;
    pool->function = function;
    pool->context = context;
    pool->task_count = count;
    pool->next_task = 0;
    if (shared)
        count_up(pool, &pool->jobs_posted);
    take_tasks(pool, 0);
    if (shared)
        await_count(pool, &pool->jobs_left_by_helpers, pool->jobs_posted * pool->helper_count);
}
