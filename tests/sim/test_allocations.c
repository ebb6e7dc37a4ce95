/* Fails each allocation in turn. A worker must then say that memory is short or do without, blame
 * no file, and reach the same model when it is started again. The linker sends our calls here. */
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "checkpoint/any_format.h"
#include "config/load.h"
#include "sim/scenario.h"
#include "support.h"
#include "worker/worker.h"

static struct scenario scenario;
static atomic_size_t allocations;
static size_t doomed; /* Counts from 1; 0 for none. */
static bool simulating;
static size_t json_allocations, json_stride; /* jansson's come in runs, of which a few will do. */

static bool must_fail(void)
{
    const bool counts =
        doomed > 0 && (!simulating || (scenario.world.current && !scenario.world.is_allocating));
    if (!counts || ++allocations != doomed)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names.
#define WRAP(type, name, failure, parameters, arguments)          \
    type __real_##name parameters;                                \
    type __wrap_##name parameters;                                \
    type __wrap_##name parameters                                 \
    {                                                             \
        return must_fail() ? (failure) : __real_##name arguments; \
    }

WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(void *, mmap64, MAP_FAILED,
     (void *at, size_t size, int how, int flags, int file, off_t offset),
     (at, size, how, flags, file, offset))
WRAP(int, vasprintf, -1, (char **text, const char *format, va_list arguments),
     (text, format, arguments))
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* jansson 2.14's parser overruns its token buffer if that cannot grow. The buffer doubles from 16
 * bytes, so those sizes are spared. */
static void *allocate_for_jansson(size_t size)
{
    const bool may_be_token = size > 16 && (size & (size - 1)) == 0;
    return !may_be_token && ++json_allocations % json_stride == 0 && must_fail() ? NULL
                                                                                 : malloc(size);
}

static const struct plan plans[] = {
    {2,
     2,
     2,
     1,
     {[STRATEGY] = SCAFFOLD,
      [COMPRESSION] = INT8,
      [PARTIAL_SUMS] = true,
      [EVALUATES] = true,
      [STOPS_EARLY] = true}},
    {1, 1, 1, 1, {[SCHEME] = GRADIENTS}},
    {1,
     1,
     1,
     1,
     {[STRATEGY] = FEDNOVA, [CROSS_SITE] = true, [OWN_DATA] = true, [EVALUATES] = true}},
    {1,
     1,
     1,
     0,
     {[STRATEGY] = FEDAVGM,
      [LARGE] = true,
      [EXTERNAL] = true,
      [EVALUATES] = true,
      [STOPS_EARLY] = true}},
};

/* jansson's allocations are failed too. There are many, so this runs on the simulated disk. */
START_TEST(a_participant_survives_the_loss_of_any_allocation)
{
    json_set_alloc_funcs(allocate_for_jansson, free);
    json_stride = from_environment("SIMULATION_JSON_STRIDE", 3);
    simulating = true;
    size_t failures = 0, next = 1;
    for (; next == 1 || allocations >= doomed; next += from_environment("SIMULATION_STRIDE", 1)) {
        scenario = (struct scenario){.plan = plans[_i], .is_unwatched = true};
        allocations = json_allocations = 0;
        doomed = next;
        ck_assert_msg(!*scenario_run(&scenario, 0), "allocation %zu: %s", doomed,
                      scenario.violation);
        const char *said = scenario.last_failure.message;
        ck_assert_msg(!*said || strstr(said, "memory"), "allocation %zu: %s", doomed, said);
        ck_assert_msg(scenario.events[EVENT_ORPHANED] == 0, "allocation %zu", doomed);
        failures += *said != '\0';
    }
    ck_assert_uint_gt(failures, 50);
}
END_TEST

static void forbid_blame(void *unused, struct event event)
{
    (void)unused;
    ck_assert_msg(event.type != EVENT_QUARANTINED && event.type != EVENT_ORPHANED,
                  "allocation %zu: %s", doomed, event.text);
}

/* Returns the final model, or NULL. */
static struct checkpoint *run_worker(size_t folder, size_t fail_at)
{
    char data[PATH_MAX + 16], shared[PATH_MAX + 16];
    snprintf(data, sizeof data, "data_path=%s", SOURCE_ROOT "/tests/fixtures/format_1/data.tar");
    snprintf(shared, sizeof shared, "shared_dir=%s", scratch("%zu", folder).text);
    const char *const settings[] = {data,
                                    shared,
                                    "num_partitions=2",
                                    "num_epochs=1",
                                    "image_size=4",
                                    "threads=1",
                                    "strategy=fedprox",
                                    "validation_fraction=0.1",
                                    "model_name=custom",
                                    "layers=[conv: {channels: 2}, batch_norm, flatten, linear]"};
    allocations = 0;
    doomed = fail_at;
    struct config *config = config_load(NULL, settings, COUNT_OF(settings), &err);
    json_t *results = config ? worker_run(config, NULL, (struct id_range){0, 1}, NULL,
                                          (struct event_sink){forbid_blame}, &err)
                             : NULL;
    doomed = 0;
    ck_assert_msg(results || strstr(err.message, "memory"), "allocation %zu: %s", fail_at,
                  err.message);
    struct checkpoint *model =
        results ? checkpoint_load(scratch("%zu/" FINAL_FILE, folder).text, &err) : NULL;
    json_decref(results);
    config_destroy(config);
    return model;
}

START_TEST(a_whole_worker_survives_the_loss_of_any_allocation)
{
    struct checkpoint *wanted = run_worker(0, SIZE_MAX);
    const size_t count = allocations;
    MUST(wanted);
    ck_assert_uint_gt(count, 200);
    for (size_t next = 1; next <= count; next += from_environment("SIMULATION_STRIDE", 1)) {
        struct checkpoint *model = run_worker(next, next);
        MUST(model || (model = run_worker(next, 0)));
        for (size_t i = 0; i < wanted->count; i++)
            ck_assert_mem_eq(model->tensors[i].data, wanted->tensors[i].data,
                             wanted->tensors[i].bytes);
        checkpoint_destroy(model);
    }
    checkpoint_destroy(wanted);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_participant_survives_the_loss_of_any_allocation, 0,
                        COUNT_OF(plans));
    tcase_add_test(tests, a_whole_worker_survives_the_loss_of_any_allocation);
}
