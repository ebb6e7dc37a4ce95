#include "worker/simulator.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/any_format.h"
#include "config/launched.h"
#include "config/load.h"

static struct checkpoint *ask(void *description, struct checkpoint *question, struct error *err)
{
    char line;
    const bool answered =
        safetensors_publish(user_paths(), json_text_at(description, "question"), question,
                            PUT_REPLACE | PUT_UNSYNCED, NULL, err) &&
        ((write(STDOUT_FILENO, "\n", 1) == 1 && read(STDIN_FILENO, &line, 1) == 1) ||
         fail(err, "fedavg.simulate has not answered"));
    return answered ? checkpoint_load(json_text_at(description, "answer"), err) : NULL;
}

static bool says(const struct simulator *self, const char *key)
{
    return json_is_true(json_object_get(self->description, key));
}

static bool load_config(struct simulator *self, struct error *err)
{
    struct config *config = self->config =
        config_load_launched(json_string_value(json_object_get(self->description, "config")),
                             json_object_get(self->description, "settings"), true, err);
    if (!config)
        return false;
    config->is_simulation = true;
    config->method = (struct method_traits){false, says(self, "selects"), says(self, "aggregates"),
                                            says(self, "needs_updates")};
    return config_check_combination(config, err);
}

bool simulator_open(struct simulator *self, const char *text, struct error *err)
{
    json_t *description = json_parse(text, strlen(text), err);
    *self = (struct simulator){description, .asker = {ask, description}};
    if (!description || !load_config(self, err))
        return false;
    /* An orphan would keep its ids from the next start. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
        getppid() != json_integer_at(description, "parent"))
        return fail(err, "fedavg.simulate has gone");
    self->tests = says(self, "tests");
    const int file = (int)json_integer_at(description, "arrays");
    struct stat status;
    void *arrays = fstat(file, &status) == 0 ? mmap(NULL, (size_t)status.st_size, PROT_READ,
                                                    MAP_SHARED | MAP_POPULATE, file, 0)
                                             : MAP_FAILED;
    if (arrays == MAP_FAILED)
        return fail_system(err, errno, "cannot read the clients' arrays");
    self->arrays = arrays;
    self->bytes = (size_t)status.st_size;
    return self->bytes / sizeof(uint64_t) > (size_t)self->config->num_partitions ||
           fail(err, "the clients' arrays are cut short");
}

void simulator_close(struct simulator *self)
{
    if (self->arrays)
        munmap(self->arrays, self->bytes);
    config_destroy(self->config);
    json_decref(self->description);
}

static bool describe_set(const struct simulator *self, struct local_data *data, struct error *err)
{
    struct dataset_index *set = data->dataset = allocate(1, sizeof *set, err);
    if (!set)
        return false;
    *set = (struct dataset_index){duplicate("the clients' arrays", err),
                                  data_options_from(self->config), .classes = json_array(),
                                  config_shape(self->config), .floats = true};
    for (int64_t i = 0; i < json_integer_at(self->description, "classes"); i++)
        set->classes = json_appended(set->classes, json_sprintf("%" PRId64, i));
    return set->path && json_or_fail(set->classes, err) &&
           dataset_form(set, set->shape, &data->form, err);
}

static bool divide(const struct simulator *self, struct local_data *data, struct error *err)
{
    const size_t workers = (size_t)self->config->num_partitions;
    size_t *starts = data->partitions.starts = allocate(workers + 1, sizeof *starts, err);
    if (!starts)
        return false;
    for (size_t id = 0; id < workers; id++) {
        starts[id + 1] = size_sum(starts[id], simulator_sizes(self)[id]);
        data->largest = max_size(data->largest, simulator_sizes(self)[id]);
    }
    data->dataset->counts[SPLIT_TRAIN] = starts[workers];
    data->dataset->counts[SPLIT_VALIDATION] = simulator_sizes(self)[workers];
    return true;
}

bool simulator_lend(const struct simulator *self, struct local_data *data, struct error *err)
{
    const int64_t workers = self->config->num_partitions;
    *data = (struct local_data){self->config, {0, workers - 1}, .is_lent = true};
    if (!describe_set(self, data, err) || !divide(self, data, err))
        return false;
    const size_t count = size_sum(data->dataset->counts[SPLIT_TRAIN], validation_count(data)),
                 head = (size_t)(workers + 1) * sizeof(uint64_t),
                 each = sizeof(uint32_t) + data->form.targets * sizeof(float) +
                        example_bytes(data->form);
    if (size_product(count, each) != self->bytes - head)
        return fail(err, "the clients' arrays do not fit the model");
    uint32_t *labels = (void *)(self->arrays + head);
    float *targets = (void *)(labels + count);
    data->images =
        (struct images){count, data->form, (void *)(targets + count * data->form.targets), labels,
                        data->form.targets ? targets : NULL};
    return true;
}
