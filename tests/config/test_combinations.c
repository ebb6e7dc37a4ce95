/* Holds the table "What combines" in docs/schemes.md against the config, for every pair. */
#include "base/text.h"
#include "config/load.h"
#include "support.h"

/* The table may call one by its name or by its group's. Two of one group are alternatives. */
static const struct feature {
    const char *name, *group, *settings;
} features[] = {
    {"exchange: none", "scheme", "exchange=none"},
    {"exchange: gradients", "scheme", "exchange=gradients"},
    {"topology: ring", "scheme", "topology=ring"},
    {"topology: groups", "scheme", "topology=groups exchange=gradients"},
    {"fedavgm", "strategy", "strategy=fedavgm"},
    {"fedadam", "strategy", "strategy=fedadam"},
    {"fedyogi", "strategy", "strategy=fedyogi"},
    {"fedadagrad", "strategy", "strategy=fedadagrad"},
    {"fedprox", "strategy", "strategy=fedprox"},
    {"scaffold", "strategy", "strategy=scaffold"},
    {"fednova", "strategy", "strategy=fednova"},
    {"median", "strategy", "strategy=median"},
    {"trimmed_mean", "strategy", "strategy=trimmed_mean"},
    {"krum", "strategy", "strategy=krum"},
    {"int8", "compression", "compression=int8"},
    {"topk", "compression", "compression=topk"},
    {"privacy: client", "privacy", "privacy=client privacy_noise=1"},
    {"privacy: example", "privacy", "privacy=example privacy_noise=1"},
    {"privacy: central", "privacy", "privacy=central privacy_noise=1"},
    {"secure_aggregation", NULL, "secure_aggregation=true"},
    {"roster", NULL, "roster=roster"},
    {"partial_sums", NULL, "partial_sums=true"},
    {"async_buffer", NULL, "async_buffer=2"},
    {"client_fraction", NULL, "client_fraction=0.8"},
    {"min_workers", NULL, "min_workers=8"},
    {"round_timeout", NULL, "round_timeout=60"},
    {"weighting", NULL, "weighting=equal"},
    {"aggregate=", NULL, ""},
    {"Method.aggregate", NULL, ""},
    {"Method.select", NULL, ""},
    {"needs_updates", NULL, ""},
    {"local_steps", NULL, "local_steps=5"},
    {"local_epochs", NULL, "local_epochs=2"},
    {"local_tensors", NULL, "local_tensors=head"},
    {"auto_freeze", NULL, "auto_freeze=true"},
    {"cross_site", NULL, "cross_site=true"},
    {"patience", NULL, "patience=2"},
    {"target_accuracy", NULL, "target_accuracy=0.5"},
};

static bool is_accepted(const struct feature *first, const struct feature *second)
{
    char text[256] = "shared_dir=run num_partitions=10";
    append_text(text, sizeof text, " %s %s", first->settings, second->settings);
    const char *settings[8];
    size_t count = 0;
    for (char *rest = text, *word; (word = strtok_r(NULL, " ", &rest));)
        settings[count++] = word;
    struct config *config = config_load_without_engine(NULL, settings, count, &err);
    const struct name both = name_of("%s %s", first->name, second->name);
    if (config) {
        config->has_own_rule = is_among("aggregate=", both.text);
        config->method = (struct method_traits){false, is_among("Method.select", both.text),
                                                is_among("Method.aggregate", both.text),
                                                is_among("needs_updates", both.text)};
    }
    const bool accepted = config && config_check_combination(config, &err);
    config_destroy(config);
    return accepted;
}

static bool names(const char *cell, const struct feature *feature)
{
    return strstr(cell, name_of("`%s`", feature->name).text) ||
           (feature->group && strstr(cell, name_of("`%s`", feature->group).text));
}

static bool is_listed(const char *table, const struct feature *first, const struct feature *second)
{
    char left[1024], right[1024];
    for (const char *row = table; sscanf(row, "\n|%1023[^|]|%1023[^|]", left, right) == 2;
         row = strchr(row + 1, '\n'))
        if ((names(left, first) && names(right, second)) ||
            (names(left, second) && names(right, first)))
            return true;
    return false;
}

START_TEST(the_manual_lists_exactly_the_refused_pairs)
{
    struct bytes page = read_file((struct path){SOURCE_ROOT "/docs/schemes.md"});
    MUST(bytes_append(&page, "", 1, &err));
    const char *table = strstr((char *)page.data, "\n| Any of these |");
    ck_assert_ptr_nonnull(table);
    const struct feature *first = &features[_i];
    MUST(is_accepted(first, first));
    for (const struct feature *second = features; second < first; second++) {
        if (first->group && second->group && strcmp(first->group, second->group) == 0)
            continue;
        const bool accepted = is_accepted(first, second);
        ck_assert_msg(accepted != is_listed(table, first, second), "%s with %s: %s", first->name,
                      second->name, accepted ? "accepted" : err.message);
    }
    free(page.data);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_manual_lists_exactly_the_refused_pairs, 0, COUNT_OF(features));
}
