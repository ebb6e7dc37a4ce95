#include "aggregate/strategy.h"
#include "base/text.h"
#include "config/keys.h"
#include "config/load.h"
#include "graph/model.h"
#include "support.h"

static struct config *load_bytes(const void *text, size_t size, const char *override)
{
    write_file(scratch("config.yml"), text, size);
    return config_load(scratch("config.yml").text, &override, override != NULL, &err);
}

static struct config *load(const char *text)
{
    return load_bytes(text, strlen(text), NULL);
}

static const char *const spellings[] = {
    "data_path: my pictures\nlearning_rate: 0.002\nbatch_size: 1000\nauto_freeze: "
    "true\nmodel_name: Resnet18\n",
    "\xef\xbb\xbf"
    "data_path: my pictures/\r\nlearning_rate: 2e-3\r\nbatch_size: 1_000\r\nauto_freeze: "
    "yes\r\nmodel_name: RESNET18",
    "--- # a run\ndata_path: \"./my pictures\"\nlearning_rate: '0.002'\nbatch_size: \"1000\" # "
    "many\nauto_freeze: True\nmodel_name: resnet18\n...\n",
    "{data_path: my pictures, learning_rate: .002, give_up_after: &n 1e3, batch_size: *n, "
    "auto_freeze: on, model_name: Resnet18, init_from: }",
};

static void check_spelling(struct config *config)
{
    MUST(config);
    ck_assert_str_eq(config->data_path, scratch("my pictures").text);
    ck_assert_str_eq(config->shared_dir, scratch("my pictures/output").text);
    ck_assert_str_eq(config->model_name, "Resnet18");
    ck_assert(config->learning_rate == 0.002 && config->batch_size == 1000 && config->auto_freeze &&
              !config->init_from);
    ck_assert(config->num_epochs == 10 && config->num_partitions == 5 && config->threads == UNSET);
    config_destroy(config);
}

START_TEST(ordinary_spellings_mean_the_same)
{
    check_spelling(load(spellings[_i]));
}
END_TEST

START_TEST(a_layer_can_borrow_options)
{
    struct config *config =
        load("data_path: x\nmodel_name: custom\nlayers:\n"
             "  - conv: &base {channels: 8, padding: 1}\n  - conv: {<<: *base, channels: 16}\n");
    MUST(config);
    ck_assert_int_eq(json_integer_at(json_array_get(config->layers, 1), "channels"), 16);
    ck_assert_int_eq(json_integer_at(json_array_get(config->layers, 1), "padding"), 1);
    config_destroy(config);
}
END_TEST

START_TEST(utf16_is_read)
{
    uint16_t wide[256] = {0xfeff};
    const size_t length = strlen(spellings[0]);
    for (size_t i = 0; i < length; i++)
        wide[i + 1] = (uint8_t)spellings[0][i];
    check_spelling(load_bytes(wide, 2 * (length + 1), NULL));
}
END_TEST

static const char *const mistakes[][2] = {
    {"learning_rate: 0,001", "line 2: learning_rate is '0,001', but must be a number"},
    {"learning_rte: 1", "line 2: unknown key 'learning_rte'; did you mean 'learning_rate'?"},
    {"lr: 1", "did you mean 'learning_rate'?"},
    {"layers: [conv: &self {<<: *self}]", "expands to more than"},
    {"epochs: 1", "did you mean 'num_epochs'?"},
    {"num_workers: 3", "did you mean 'num_partitions'?"},
    {"random_seed: 3", "did you mean 'seed'?"},
    {"trheads: 3", "did you mean 'threads'?"},
    {"dp_noise: 1", "unknown key 'dp_noise'; 'man fedavg-config' lists the keys"},
    {"dp: true", "lists the keys"},
    {"fraction_fit: 3", "lists the keys"},
    {"num_rounds: 3", "did you mean 'num_epochs'"},
    {"mode: fast", "lists the keys"},
    {"shared_dir: $NOT_SET/run",
     "line 2: shared_dir is '$NOT_SET/run': the variable NOT_SET is not set"},
    {"shared_dir: ${HOME/run", "only $NAME and ${NAME}"},
    {"shared_dir: ${HOME:-x}", "only $NAME and ${NAME}"},
    {"shared_dir: $(pwd)/run", "only $NAME and ${NAME}"},
    {"layers: [dropout: 0.2]", "'- dropout: {p: 0.2}'"},
    {"seed: 1\nseed: 2", "line 3: seed is already set on line 2"},
    {"augment:\n\t- crop", "line 3: a tab indents this line"},
    {"batch_size: 6.5", "whole number"},
    {"batch_size: 0", "at least 1"},
    {"batch_size: 0x10", "whole number"},
    {"batch_size:", "batch_size has no value"},
    {"batch_size: [1]", "not a list"},
    {"learning_rate: nan", "must be a number"},
    {"nesterov: flase", "true or false"},
    {"model_name: vgg", "must be one of: SimpleCNN"},
    {"normalize_mean: [1, 2]", "one number or three"},
    {"channels: 1\nnormalize_std: [1, 2, 3]", "three only for three channels"},
    {"image_size: [8]", "one number, or [height, width]"},
    {"image_size: [2, 1025]", "at most 1024 each way"},
    {"image_size: [4, 9]\naugment: crop", "crop_padding must be less"},
    {"task: regression\nloss: dice", "with task: regression it must be one of: mse l1"},
    {"task: segmentation\nbest_by: accuracy", "must be one of: dice loss"},
    {"loss: focal\nlabel_smoothing: 0.1", "label_smoothing needs"},
    {"task: regression\nclass_weights: [1]", "class_weights cannot"},
    {"task: segmentation\nclass_weights: balanced", "list the weights"},
    {"task: multilabel\ntarget_accuracy: 0.9", "needs task: multiclass"},
    {"task: multilabel\ncross_site: true", "needs task: multiclass or partition: own"},
    {"privacy: example\nprivacy_noise: 1\nclip_gradients: 1", "privacy_clip bounds"},
    {"model_path: absent", "model_path: cannot open"},
    {"---\nseed: 1", "second YAML document"},
    {"init_from: caf\xe9 1", "line 2: invalid trailing UTF-8 octet; save the file as UTF-8"},
    {"min_workers: 6", "cannot exceed num_partitions"},
    {"topology: groups", "needs exchange: gradients"},
    {"exchange: gradients\nstrategy: median",
     "strategy: median cannot be combined with exchange: gradients"},
    {"exchange: gradients\nmin_workers: 2", "needs every worker in every round"},
    {"strategy: scaffold", "needs optimizer: sgd"},
    {"strategy: scaffold\noptimizer: muon", "needs optimizer: sgd"},
    {"augment: [flip, alternating_flip]", "not both"},
    {"optimizer: muon\nweight_decay: 0.1", "weight_decay must be 0"},
    {"layers: &a [residual: {body: *a}]", "layers expands to more than"},
    {"augment: [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "levels of nesting"},
};

START_TEST(a_mistake_is_named)
{
    char text[256];
    snprintf(text, sizeof text, "data_path: x\n%s\n", mistakes[_i][0]);
    MUST_FAIL(load(text), mistakes[_i][1]);
    ck_assert_int_eq(err.kind, ERROR_USAGE);
}
END_TEST

START_TEST(paths_start_where_they_were_written)
{
    MUST_FAIL(load("seed: 1"), "data_path is missing");
    setenv("HOME", "/home/somebody", 1);
    write_file(scratch("set.zip"), "", 0);
    const char text[] = "data_path: set.zip\nlogging_path: ~/log\ninit_from: a";
    struct config *config = load_bytes(text, strlen(text), "init_from=b");
    ck_assert_str_eq(config->shared_dir, scratch("output").text);
    ck_assert_str_eq(config->logging_path, "/home/somebody/log");
    ck_assert_str_eq(config->init_from, "b");
    config_destroy(config);
}
END_TEST

START_TEST(variables_in_paths_are_expanded_once)
{
    setenv("SCRATCH", "/a $b", 1);
    setenv("N_1", "7", 1);
    const char text[] = "data_path: $SCRATCH/set\nlogging_path: ${N_1}x$N_1.log";
    struct config *config = load_bytes(text, strlen(text), "init_from=C$/$$N_1/$1$");
    MUST(config);
    ck_assert_str_eq(config->shared_dir, "/a $b/set/output");
    ck_assert_str_eq(config->logging_path, scratch("7x7.log").text);
    ck_assert_str_eq(config->init_from, "C$/$N_1/$1$");
    config_destroy(config);
    setenv("SCRATCH", "", 1);
    MUST_FAIL(load(text), "the variable SCRATCH is empty");
}
END_TEST

START_TEST(two_dollars_name_a_folder_with_one)
{
    setenv("SCRATCH", "/elsewhere", 1);
    struct config *config = load("shared_dir: $$SCRATCH/run");
    MUST(config);
    ck_assert_str_eq(config->shared_dir, scratch("$SCRATCH/run").text);
    config_destroy(config);
}
END_TEST

START_TEST(settings_survive_run_json)
{
    struct config *config = load(
        "data_path: x\naugment: [flip, crop]\nnormalize_std: [1, 2, 0.3]\nseed: 9007199254740991\n"
        "image_size: [9, 5]\ntask: regression\nloss: l1\nclip_gradients: 2\n"
        "min_workers: 2\nmodel_name: custom\nlayers: [flatten, linear: {bias: no}]\nthreads: 3");
    json_t *settings = config_settings(config, &err);
    struct config *restored;
    MUST(restored = config_from_settings(settings, &err));
    json_t *again = config_settings(restored, &err);
    ck_assert(json_equal(settings, again) && restored->seed == 9007199254740991 &&
              restored->augment == 3);
    ck_assert(!json_object_get(settings, "threads") && !json_object_get(settings, "data_path"));
    json_decref(settings);
    json_decref(again);
    config_destroy(config);
    config_destroy(restored);
}
END_TEST

START_TEST(the_choices_are_the_models_and_strategies_that_exist)
{
    char names[256] = "";
    for (size_t i = 0; model_at(i); i++)
        append_text(names, sizeof names, "%s%s", i ? " " : "", model_at(i)->name);
    ck_assert_str_eq(key_named("model_name", &err)->words, names);
    *names = '\0';
    for (size_t i = 0; strategy_at(i); i++)
        append_text(names, sizeof names, "%s%s", i ? " " : "", strategy_at(i)->name);
    ck_assert_str_eq(key_named("strategy", &err)->words, names);
}
END_TEST

START_TEST(the_manual_lists_exactly_the_keys)
{
    struct bytes page = read_file((struct path){SOURCE_ROOT "/man/fedavg-config.5"});
    MUST(bytes_append(&page, "", 1, &err));
    size_t keys = 0, entries = 0;
    for (const struct key *key; (key = key_at(keys)); keys++) {
        char entry[128];
        snprintf(entry, sizeof entry, "\n.It Ic %s%s%s\n", key->name, key->fallback ? " Pq " : "",
                 key->fallback ? key->fallback : "");
        ck_assert_msg(strstr((char *)page.data, entry), "the manual lacks%s", entry);
    }
    for (const char *next = (char *)page.data; (next = strstr(next, "\n.It Ic ")); next++)
        entries++;
    ck_assert_uint_eq(entries, keys);
    free(page.data);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, ordinary_spellings_mean_the_same, 0, COUNT_OF(spellings));
    tcase_add_test(tests, a_layer_can_borrow_options);
    tcase_add_test(tests, utf16_is_read);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, paths_start_where_they_were_written);
    tcase_add_test(tests, variables_in_paths_are_expanded_once);
    tcase_add_test(tests, two_dollars_name_a_folder_with_one);
    tcase_add_test(tests, settings_survive_run_json);
    tcase_add_test(tests, the_choices_are_the_models_and_strategies_that_exist);
    tcase_add_test(tests, the_manual_lists_exactly_the_keys);
}
