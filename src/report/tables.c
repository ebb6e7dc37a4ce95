#include "report/tables.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "evaluate/class_scores.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "evaluate/small_cells.h"
#include "report/cells.h"
#include "report/clinical_tables.h"
#include "report/cohort.h"
#include "report/measures.h"
#include "run/branch.h"

enum { POOLED = -1 };

/* A run's last figures for one site, or for all. NULL if it has none. */
static const json_t *scores_at(const struct history *run, int64_t site)
{
    const json_t *outcome = run ? run->outcome : NULL, *sites = json_object_get(outcome, "sites");
    if (site == POOLED)
        return outcome;
    for (size_t i = min_size((size_t)site + 1, json_array_size(sites)); i-- > 0;)
        if (json_integer_at(json_array_get(sites, i), "worker") == site)
            return site_has_scores(json_array_get(sites, i)) ? json_array_get(sites, i) : NULL;
    return NULL;
}

static struct name figure_cell(const struct group *group, int64_t site, struct measure measure)
{
    struct cell cell = {.runs = group->runs[0]->is_finished ? group->count : 0};
    for (size_t i = 0; i < group->count; i++)
        spread_add(&cell.spread, json_number_or_nan(scores_at(group->runs[i], site), measure.key),
                   1);
    return format_cell(cell, measure.scale, PLAIN);
}

/* A site may be missing from one, and a program of the user's own may score whatever it likes. */
static bool have_same_basis(const struct history *run, const struct history *other, int64_t site)
{
    const int64_t first = site == POOLED ? 0 : site,
                  end = site == POOLED ? run->run.config->num_partitions : site + 1;
    bool same = other && strcmp(json_text_at(run->outcome, "data"),
                                json_text_at(other->outcome, "data")) == 0;
    for (int64_t id = first; same && history_has_own_data(run) && id < end; id++)
        same = scores_count(scores_at(run, id)) == scores_count(scores_at(other, id));
    return same;
}

static struct name gain_cell(const struct group *group, int64_t site, struct measure measure)
{
    struct cell cell = {.runs = group->baseline && group->runs[0]->is_finished ? group->count : 0};
    for (size_t i = 0; i < group->count; i++) {
        const struct history *run = group->runs[i], *alone = paired_run(group->baseline, run);
        if (have_same_basis(run, alone, site) ||
            (alone && site == POOLED && run->run.config->secure_aggregation &&
             have_same_examples(run, alone)))
            spread_add(&cell.spread,
                       json_number_or_nan(scores_at(run, site), measure.key) -
                           json_number_or_nan(scores_at(alone, site), measure.key),
                       1);
    }
    return format_cell(cell, measure.scale, SIGNED);
}

/* The worst over the seeds: it is a bound, and no estimate. */
static struct name epsilon_cell(const struct group *group)
{
    const struct config *config = group->runs[0]->run.config;
    double most = NAN;
    for (size_t i = 0; i < group->count; i++)
        most = fmax(most, group->runs[i]->epsilon);
    return config->privacy == PRIVACY_NONE || isnan(most) || !group->runs[0]->is_finished
               ? name_of("%s", "")
               : name_of("%.2f (%s, %g)", ceil(100 * most) / 100, config_privacy_name(config),
                         config->privacy_delta);
}

static struct name traffic_cell(const struct group *group)
{
    struct spread sent = {0};
    bool is_whole = true;
    for (size_t i = 0; i < group->count; i++) {
        const struct history *run = group->runs[i];
        /* NaN for a run of version 1.0, which did not record it. */
        spread_add(&sent,
                   records_total(run->workers, "bytes_sent", NAN) +
                       records_total(run->leading, "bytes_sent", NAN),
                   1);
        is_whole &= has_all_records(run);
    }
    return sent.weight > 0 && is_whole
               ? name_of("%.*f", sent.mean > 0 && sent.mean < 1e6 ? 3 : 1, sent.mean / 1e6)
               : name_of("%s", "");
}

/* "test, 1000 examples", or for one site "120". */
static struct name basis_cell(const struct group *group, int64_t site)
{
    struct name basis = {""};
    for (size_t i = 0; i < group->count; i++) {
        const struct history *run = group->runs[i];
        const json_t *scores = scores_at(run, site);
        if (!scores && (site != POOLED || !run->is_finished))
            continue;
        const struct name own = site != POOLED && scores_count(scores) == 0 ? name_of("withheld")
                                : site != POOLED ? name_of("%" PRId64, scores_count(scores))
                                : scores_count(scores) == 0
                                    ? name_of("scores unknown")
                                    : name_of("%s: %s", json_text_at(scores, "data"),
                                              scores_basis(scores, run->run.config).text);
        if (*basis.text && strcmp(basis.text, own.text) != 0)
            return name_of("varies by seed");
        basis = own;
    }
    return basis;
}

static bool is_gain_shown(const char *key, size_t index)
{
    return index == 0 || strcmp(key, "own_mix_accuracy") == 0;
}

/* Appends a cell for each figure and each gain; or without a group, their titles. */
static json_t *with_figures(json_t *row, const struct panel *panel, const json_t *keys,
                            const struct group *group, int64_t site)
{
    size_t index;
    const json_t *key;
    json_array_foreach (keys, index, key) {
        const struct measure measure = measure_of(panel, json_string_value(key));
        row = with_text(row, group ? figure_cell(group, site, measure).text : measure.title.text);
        if (is_gain_shown(measure.key, index))
            row = with_text(row, group        ? gain_cell(group, site, measure).text
                                 : index == 0 ? "Gain"
                                              : "Own-mix gain");
    }
    return row;
}

static bool have_same_seeds(const struct group *first, const struct group *second)
{
    for (size_t i = 0; i < first->count; i++)
        if (!paired_run(second, first->runs[i]))
            return false;
    return first->count == second->count;
}

static json_t *with_gain_note(json_t *notes, const struct panel *panel)
{
    const struct group *baseline = NULL;
    bool several = false;
    FOR_EACH_GROUP (group, panel) {
        several |= baseline && group->baseline && group->baseline != baseline;
        baseline = group->baseline ? group->baseline : baseline;
    }
    return !baseline
               ? notes
               : json_appended(notes, json_sprintf("Gain over training alone: the difference in "
                                                   "the figure to its left from %s%s%s, "
                                                   "with the same seed and on the same samples.",
                                                   several ? "" : "'",
                                                   several ? "the most alike row that trained alone"
                                                           : baseline->label,
                                                   several ? "" : "'"));
}

/* Only an older fedavg drew its validation images anew then. */
static bool has_changed_data(const struct history *run)
{
    size_t index;
    const json_t *before;
    json_array_foreach (json_object_get(run->run.branch, "data"), index, before)
        if (index < json_array_size(run->data) && json_is_string(before) &&
            strcmp(json_string_value(before), WITHHELD) != 0 &&
            !starts_with(json_string_value(json_array_get(run->data, index)), WITHHELD) &&
            !json_equal(before, json_array_get(run->data, index)))
            return run->run.config->validation_fraction > 0 &&
                   !json_object_get(run->settings, "classes");
    return false;
}

static json_t *with_class_notes(json_t *notes, const struct panel *panel)
{
    bool (*const finders[])(const json_t *, char *, size_t) = {class_scores_find_warning,
                                                               describe_small_cells};
    char remark[1024];
    FOR_EACH_GROUP (group, panel)
        for (size_t i = 0; i < group->count; i++)
            for (size_t kind = 0; kind < COUNT_OF(finders); kind++)
                if (finders[kind](group->runs[i]->outcome, remark, sizeof remark))
                    notes = json_appended(
                        notes,
                        json_sprintf("Warning: in '%s', with seed %" PRId64 ", %s.", group->label,
                                     group->runs[i]->run.config->seed, remark));
    return notes;
}

static json_t *list_notes(const struct panel *panel)
{
    const struct history *first = panel->groups->runs[0];
    bool repeated = false, seeds_differ = false, has_own_mix = false, has_means = false;
    bool has_branches = false, may_leak = false, lacks_records = false, shows_shares = false;
    const struct group *finished = NULL;
    bool has_incidents = false, has_own_roster = false, lacks_scores = false;
    bool has_counts = false, has_site_means = false, losses_differ = false;
    bool withholds_validation = false;
    int64_t validated = 0, lost_records = 0;
    FOR_EACH_GROUP (group, panel) {
        const json_t *outcome = group->runs[0]->outcome;
        repeated |= group->count > 1;
        finished = finished || !outcome ? finished : group;
        seeds_differ |= outcome && !have_same_seeds(group, finished);
        for (size_t i = 0; i < group->count; i++) {
            has_own_roster |= group->runs[i]->has_own_roster;
            lacks_records |= group->runs[i]->lacks_records;
            lost_records += group->runs[i]->lost_records;
            has_incidents |= group->runs[i]->has_incidents;
            lacks_scores |= group->runs[i]->is_finished &&
                            scores_count(group->runs[i]->outcome) == 0 &&
                            !first->run.config->is_simulation;
        }
        shows_shares |= run_overstates_noise(&group->runs[0]->run);
        losses_differ |= config_loss(group->runs[0]->run.config) != config_loss(first->run.config);
        has_branches |= group->runs[0]->run.branch != NULL;
        may_leak |= has_changed_data(group->runs[0]);
        has_own_mix |= json_object_get(outcome, "own_mix_accuracy") != NULL;
        has_means |= json_object_get(outcome, "pictures") && !json_object_get(outcome, "classes");
        if (json_object_get(outcome, "samples") && first->run.config->num_partitions > 1 &&
            !first->run.config->is_simulation)
            *(json_object_get(outcome, "classes") ? &has_counts : &has_site_means) = true;
        withholds_validation |= has_small_cells(json_array_get(group->runs[0]->metrics, 0));
        raise_to(&validated, scores_count(json_array_get(group->runs[0]->metrics, 0)));
    }
    const struct note definitions[] = {
        {repeated, "Mean ± sample standard deviation over the seeds."},
        {has_own_mix, "Own-mix accuracy weights each class by a client's training "
                      "examples, and is the mean over clients."},
        {has_means, "Where each client has a model of its own, a figure is the mean over those."},
        {has_counts, "Each site scores its own data. A figure is that of all of them "
                     "together, unless it is called a mean of sites."},
        {has_site_means, "Where sites evaluate with their own code, every figure is the mean "
                         "of theirs, weighted by samples."},
        {lacks_scores,
         "Scores are unknown where no site has sent any: without data to score, or under "
         "privacy, where --private-dir has a site's own."},
    };
    const struct note caveats[] = {
        {has_branches, "A branch's traffic and curves begin where it branched off; its "
                       "model has all the epochs."},
        {shows_shares, "A client epsilon that an older fedavg recorded holds against those "
                       "outside the run only, and not against its members."},
        {lacks_records, "Workers with private_dir keep their records there, so their "
                        "losses and times are left out, and no traffic is shown."},
        {has_own_roster, "Signatures were checked against the run's own copy of its roster, "
                         "which a forger could replace; give --roster to use yours."},
        {has_incidents, "Warning: some workers were left out of rounds, or were outliers; "
                        "fedavg_status names them."},
        {lost_records > 0, "Workers have lost the records of some rounds, as in a kill, so their "
                           "times and traffic are unknown."},
        {may_leak, "Warning: a branch has other data than its parent run. Unless they have their "
                   "own val/, it may be validated on examples that it was trained on."},
        {losses_differ,
         "Warning: each row's loss is the kind that it trained by, and they differ."},
        {seeds_differ, "Warning: the rows do not all have the same seeds, and a seed "
                       "chooses the partitions and the validation examples."},
    };
    json_t *notes = with_notes(json_array(), definitions, COUNT_OF(definitions));
    notes = with_notes(with_gain_note(notes, panel), caveats, COUNT_OF(caveats));
    if (withholds_validation)
        notes = with_text(
            notes, "Warning: sites have withheld validation figures under min_cell. The curves by "
                   "epoch, the best model and any thresholds lack them, or are missing.");
    if (validated > 0 && validated < FEW_SAMPLES && !first->run.config->is_simulation)
        notes = json_appended(
            notes, json_sprintf("Warning: validation had only %" PRId64 " samples.", validated));
    FOR_EACH_GROUP (group, panel)
        if (strcmp(group->label, group->full_label) != 0)
            notes =
                json_appended(notes, json_sprintf("'%s' is: %s.", group->label, group->full_label));
    return with_class_notes(notes, panel);
}

/* What all rows are scored on, or "" if they differ. */
static struct name common_basis(const struct panel *panel)
{
    struct name basis = {""};
    FOR_EACH_GROUP (group, panel) {
        const struct name own = basis_cell(group, POOLED);
        if (*own.text && *basis.text && strcmp(own.text, basis.text) != 0)
            return name_of("%s", "");
        basis = *own.text ? own : basis;
    }
    return basis;
}

static json_t *results_table(const struct panel *panel, const json_t *keys)
{
    const struct name basis = common_basis(panel);
    json_t *head = with_figures(json_pack("[ss]", "Method", "Seeds"), panel, keys, NULL, POOLED),
           *rows = json_appended(
               json_array(),
               with_text(with_text(with_text(head, "Epsilon (unit, delta)"), "Sent, MB"),
                         "Scored on"));
    FOR_EACH_GROUP (group, panel) {
        json_t *row =
            with_text(with_text(json_array(), group->label), name_of("%zu", group->count).text);
        row = with_text(with_figures(row, panel, keys, group, POOLED), epsilon_cell(group).text);
        row = with_text(row, traffic_cell(group).text);
        rows =
            json_appended(rows, with_text(row, *basis.text ? "" : basis_cell(group, POOLED).text));
    }
    drop_empty_columns(rows);
    return make_table(*basis.text ? name_of("Last model (%s)", basis.text).text : "Last model",
                      panel->title, rows, list_notes(panel));
}

static json_t *sites_table(const struct panel *panel, const json_t *keys)
{
    const struct history *first = panel->groups->runs[0];
    const bool own = history_has_own_data(first);
    struct name unit = name_of("%s", scores_unit(first->outcome));
    *unit.text = (char)toupper((unsigned char)*unit.text);
    json_t *head = json_pack("[sss]", own ? "Site" : "Client", "Method", unit.text),
           *rows = json_appended(json_array(), with_figures(head, panel, keys, NULL, POOLED));
    for (int64_t site = 0; site < first->run.config->num_partitions; site++) {
        FOR_EACH_GROUP (group, panel) {
            const struct name basis = basis_cell(group, site);
            if (!*basis.text)
                continue;
            json_t *row = with_text(
                with_text(with_text(json_array(), history_site_label(group->runs[0], site).text),
                          group->label),
                basis.text);
            rows = json_appended(rows, with_figures(row, panel, keys, group, site));
        }
    }
    drop_empty_columns(rows);
    const char *data = json_text_at(first->outcome, "data");
    return make_table(name_of(own ? "By site, on its own %s data"
                                  : "By client, on its own mix of the %s examples",
                              data)
                          .text,
                      panel->title, rows,
                      own ? json_array()
                          : json_pack("[s]", "A client's mix changes with the seed."));
}

struct column {
    int64_t samples; /* -1 if that varies. */
    const char *data;
};

/* `cells` is [model][site]. */
static bool gather_matrix(const struct group *group, const char *key, struct cell *cells,
                          struct column *columns)
{
    const size_t sites = (size_t)group->runs[0]->run.config->num_partitions;
    bool found = false;
    for (size_t i = 0; i < sites * sites; i++)
        cells[i].runs = group->count;
    for (size_t run = 0; run < group->count; run++) {
        size_t index;
        const json_t *entry;
        json_array_foreach (group->runs[run]->cross_site, index, entry) {
            const size_t model = (size_t)json_integer_at(entry, "model"),
                         site = (size_t)json_integer_at(entry, "worker");
            if (model >= sites || site >= sites || !json_is_number(json_object_get(entry, key)))
                continue;
            spread_add(&cells[model * sites + site].spread, json_number_at(entry, key), 1);
            columns[site].samples =
                columns[site].samples == 0 || columns[site].samples == scores_count(entry)
                    ? scores_count(entry)
                    : -1;
            columns[site].data = json_text_at(entry, "data");
            found = true;
        }
    }
    return found;
}

static json_t *matrix_rows(const struct history *run, size_t sites, const struct cell *cells,
                           const struct column *columns, double scale)
{
    json_t *head = json_pack("[s]", "Model of"), *foot = json_pack("[s]", "Samples");
    for (size_t site = 0; site < sites; site++) {
        head = with_text(head, name_of("On %zu", site).text);
        foot = with_text(foot, columns[site].samples == 0 ? UNKNOWN
                               : columns[site].samples < 0
                                   ? "varies"
                                   : name_of("%" PRId64, columns[site].samples).text);
    }
    json_t *rows = json_appended(json_array(), head);
    for (size_t model = 0; model < sites; model++) {
        json_t *row = with_text(
            json_array(), name_of("site %s", history_site_label(run, (int64_t)model).text).text);
        for (size_t site = 0; site < sites; site++)
            row = with_text(row, format_cell(cells[model * sites + site], scale, PLAIN).text);
        rows = json_appended(rows, row);
    }
    return json_appended(rows, foot);
}

static json_t *with_matrix(json_t *tables, const struct group *group, struct measure measure)
{
    const struct history *first = group->runs[0];
    const size_t sites = (size_t)first->run.config->num_partitions;
    struct error ignored;
    struct cell *cells = allocate(sites * sites, sizeof *cells, &ignored);
    struct column *columns = allocate(sites, sizeof *columns, &ignored);
    if (!cells || !columns) {
        tables = json_appended(tables, NULL);
    } else if (gather_matrix(group, measure.key, cells, columns)) {
        json_t *notes =
            json_pack("[s]", history_has_own_data(first)
                                 ? "Each row is one site's last model. Each column is one site's "
                                   "own data."
                                 : "Each row is one client's last model. Each column is one "
                                   "client's mix of classes, on the common examples.");
        json_t *table =
            make_table(name_of("Cross-site (%s)", measure.title.text).text, group->label,
                       matrix_rows(first, sites, cells, columns, measure.scale), notes);
        if (strcmp(measure.key, "mse") != 0) /* It has no full mark. */
            json_object_set_new(table, "shade", json_real(measure.scale));
        tables = json_appended(tables, table);
    }
    free(cells);
    free(columns);
    return tables;
}

json_t *panel_tables(const struct panel *panel, bool in_full)
{
    json_t *pooled = measure_keys(panel, false), *keys = measure_keys(panel, true), *key,
           *tables =
               json_appended(json_array(), pooled && keys ? results_table(panel, pooled) : NULL);
    json_decref(pooled);
    const struct history *first = panel->groups->runs[0];
    if (in_full || panel->count == 1 || history_has_own_data(first) ||
        json_object_get(first->outcome, PER_PERSON_KEY))
        tables = with_clinical_tables(tables, panel);
    bool has_sites = false;
    FOR_EACH_GROUP (group, panel)
        for (int64_t site = 0; !has_sites && site < group->runs[0]->run.config->num_partitions;
             site++)
            has_sites = scores_at(group->runs[0], site) != NULL;
    if (has_sites && (in_full || history_has_own_data(first)))
        tables = json_appended(tables, sites_table(panel, keys));
    size_t index;
    FOR_EACH_GROUP (group, panel)
        json_array_foreach (keys, index, key)
            if (json_array_size(group->runs[0]->cross_site) > 0 &&
                (index == 0 || strcmp(json_string_value(key), "auc") == 0))
                tables = with_matrix(tables, group, measure_of(panel, json_string_value(key)));
    json_decref(keys);
    return tables;
}

bool write_tables(FILE *out, const struct study *study, table_writer *write, struct error *err)
{
    const size_t cohorts = json_array_size(study->all->cohorts);
    for (size_t i = 0; i < cohorts + study->count; i++) {
        json_t *tables = json_or_fail(
                   i < cohorts
                       ? json_pack("[o]", cohort_table(json_array_get(study->all->cohorts, i),
                                                       cohorts > 1))
                       : panel_tables(&study->panels[i - cohorts], false),
                   err),
               *table;
        if (!tables)
            return false;
        size_t index;
        json_array_foreach (tables, index, table) {
            fputs(i + index > 0 ? "\n" : "", out);
            write(out, table);
        }
        json_decref(tables);
    }
    return true;
}
