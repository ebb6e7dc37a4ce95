#include "data/partition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum { DIRICHLET_LEAST = 10, DIRICHLET_TRIES = 1000 };

/* A partitioner fills in how many images of each pool each worker gets. The pools are the
 * classes, or for the IID kinds a single one of all the images. */
struct deal {
    const struct partition_options *options;
    struct random random;
    size_t pools, total, held_out;
    size_t *available; /* [pool] */
    size_t *quotas;    /* [pool][worker] */
    size_t *totals;    /* [worker] */
    double *shares;    /* [worker] */
};

/* Cuts a pool in proportion to the shares. Equal shares give sizes that differ by at most one. */
static void cut(struct deal *deal, size_t pool)
{
    const size_t workers = deal->options->workers;
    double whole = 0, reached = 0;
    for (size_t i = 0; i < workers; i++)
        whole += deal->shares[i];
    for (size_t i = 0, given = 0; i < workers; i++) {
        reached += deal->shares[i];
        size_t end = (size_t)llround(reached * (double)deal->available[pool] / whole);
        deal->quotas[pool * workers + i] = end - given;
        deal->totals[i] += end - given;
        given = end;
    }
}

static bool deal_evenly(struct deal *deal, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < deal->options->workers; i++)
        deal->shares[i] = 1;
    cut(deal, 0);
    return true;
}

static bool deal_by_sizes(struct deal *deal, struct error *err)
{
    double sum = 0;
    bool whole_numbers = true;
    for (size_t i = 0; i < deal->options->workers; i++) {
        sum += deal->shares[i] = deal->options->sizes[i];
        whole_numbers &= deal->shares[i] == floor(deal->shares[i]);
    }
    /* Small whole numbers are ratios or percentages. Counts that reach into the validation
     * images shrink in proportion. */
    if (whole_numbers && sum > 100) {
        if (sum > (double)(deal->total + deal->held_out))
            return fail_usage(
                err, "partition_sizes adds up to %.0f, but there are %zu training pictures", sum,
                deal->total + deal->held_out);
        deal->available[0] = min_size((size_t)sum, deal->total);
    }
    cut(deal, 0);
    return true;
}

static void draw_dirichlet(struct deal *deal)
{
    const size_t workers = deal->options->workers;
    double highest = -INFINITY;
    for (size_t i = 0; i < workers; i++) {
        double draw = random_log_gamma(&deal->random, deal->options->alpha);
        deal->shares[i] = deal->totals[i] * workers < deal->total ? draw : -INFINITY;
        highest = fmax(highest, deal->shares[i]);
    }
    for (size_t i = 0; i < workers; i++)
        deal->shares[i] = isfinite(highest) ? exp(deal->shares[i] - highest) : 1;
}

static bool deal_by_dirichlet(struct deal *deal, struct error *err)
{
    const size_t workers = deal->options->workers;
    for (int attempt = 0; attempt < DIRICHLET_TRIES; attempt++) {
        memset(deal->totals, 0, workers * sizeof *deal->totals);
        for (size_t pool = 0; pool < deal->pools; pool++) {
            draw_dirichlet(deal);
            cut(deal, pool);
        }
        size_t least = SIZE_MAX;
        for (size_t i = 0; i < workers; i++)
            least = min_size(least, deal->totals[i]);
        if (least >= DIRICHLET_LEAST)
            return true;
    }
    return fail_usage(
        err,
        "partition: dirichlet left a worker with under %d pictures in each of %d draws; raise "
        "partition_alpha or lower num_partitions",
        DIRICHLET_LEAST, DIRICHLET_TRIES);
}

/* With fewer workers than classes, those that nobody starts with are handed out first. */
static bool deal_by_classes(struct deal *deal, struct error *err)
{
    const size_t workers = deal->options->workers, each = deal->options->classes_each,
                 classes = deal->pools;
    if (each > classes || each * workers < classes)
        return fail_usage(err,
                          "classes_per_partition must be from %zu to %zu, for %zu workers to hold "
                          "all %zu classes",
                          divide_up(classes, workers), classes, workers, classes);
    size_t *holds = deal->quotas, unheld = classes - min_size(workers, classes);
    for (size_t i = 0; i < workers; i++)
        holds[i % classes * workers + i] = 1;
    for (size_t pick = 0; pick < (each - 1) * workers; pick++) {
        size_t worker = pick % workers, label;
        do {
            label = unheld > 0 ? workers + random_below(&deal->random, classes - workers)
                               : random_below(&deal->random, classes);
        } while (holds[label * workers + worker] ||
                 (unheld > 0 && memchr(holds + label * workers, 1, workers * sizeof *holds)));
        holds[label * workers + worker] = 1;
        unheld -= unheld > 0;
    }
    for (size_t label = 0; label < classes; label++) {
        for (size_t i = 0; i < workers; i++)
            deal->shares[i] = (double)holds[label * workers + i];
        cut(deal, label);
    }
    return true;
}

static const struct {
    bool (*deal)(struct deal *deal, struct error *err);
    bool by_class;
} partitioners[] = {
    [SHARE_EVENLY] = {deal_evenly, false},
    [SHARE_BY_DIRICHLET] = {deal_by_dirichlet, true},
    [SHARE_BY_CLASSES] = {deal_by_classes, true},
    [SHARE_BY_SIZES] = {deal_by_sizes, false},
};

/* Goes through the shuffled images, and gives each to the first worker with quota left. */
static bool hand_out(struct partitions *partitions, struct deal *deal, const uint32_t *shuffled,
                     const uint32_t *labels, struct error *err)
{
    const size_t workers = deal->options->workers;
    size_t *next_place = deal->totals, *next_worker = deal->available;
    partitions->starts[0] = deal->held_out;
    for (size_t i = 0; i < workers; i++) {
        if (deal->totals[i] == 0)
            return fail_usage(
                err,
                "worker %zu would get none of the %zu training pictures; lower num_partitions "
                "or change the partition",
                i, deal->total);
        partitions->starts[i + 1] = partitions->starts[i] + deal->totals[i];
        next_place[i] = partitions->starts[i];
    }
    next_place[workers] = partitions->starts[workers];
    memset(next_worker, 0, deal->pools * sizeof *next_worker);
    memcpy(partitions->indices, shuffled, deal->held_out * sizeof *shuffled);
    for (size_t i = deal->held_out; i < deal->held_out + deal->total; i++) {
        size_t pool = deal->pools > 1 ? labels[shuffled[i]] : 0, *worker = &next_worker[pool];
        while (*worker < workers && deal->quotas[pool * workers + *worker] == 0)
            ++*worker;
        if (*worker < workers)
            deal->quotas[pool * workers + *worker]--;
        partitions->indices[next_place[*worker]++] = shuffled[i];
    }
    return true;
}

bool partitions_create(struct partitions *partitions, const struct partition_options *options,
                       const uint32_t *labels, size_t count, size_t classes, struct error *err)
{
    const size_t workers = options->workers;
    size_t held_out = (size_t)llround(options->validation_fraction * (double)count);
    if (options->validation_fraction > 0 && count > workers)
        held_out = max_size(held_out, 1);
    struct deal deal = {options, random_stream(options->seed, 0, 0, PURPOSE_PARTITION),
                        partitioners[options->kind].by_class ? classes : 1, count - held_out,
                        held_out};
    uint32_t *shuffled = NULL;
    *partitions = (struct partitions){0};
    bool made = (partitions->indices = allocate(count, sizeof(uint32_t), err)) &&
                (partitions->starts = allocate(workers + 1, sizeof(size_t), err)) &&
                (shuffled = allocate(count, sizeof *shuffled, err)) &&
                (deal.available = allocate(deal.pools, sizeof(size_t), err)) &&
                (deal.quotas = allocate(deal.pools * workers, sizeof(size_t), err)) &&
                (deal.totals = allocate(workers + 1, sizeof(size_t), err)) &&
                (deal.shares = allocate(workers, sizeof(double), err));
    if (made) {
        struct random order = random_stream(options->seed, 0, 0, PURPOSE_VALIDATION);
        random_permutation(&order, shuffled, count);
        for (size_t i = held_out; i < count; i++)
            deal.available[deal.pools > 1 ? labels[shuffled[i]] : 0]++;
        made = partitioners[options->kind].deal(&deal, err) &&
               hand_out(partitions, &deal, shuffled, labels, err);
    }
    free(shuffled);
    free(deal.available);
    free(deal.quotas);
    free(deal.totals);
    free(deal.shares);
    return made;
}

void partitions_release(struct partitions *partitions)
{
    free(partitions->indices);
    free(partitions->starts);
    *partitions = (struct partitions){0};
}

struct partition_options partition_options_from(const struct config *config)
{
    static const enum partition_kind kinds[] = {
        [PARTITION_IID] = SHARE_EVENLY,         [PARTITION_DIRICHLET] = SHARE_BY_DIRICHLET,
        [PARTITION_CLASSES] = SHARE_BY_CLASSES, [PARTITION_SIZES] = SHARE_BY_SIZES,
        [PARTITION_OWN] = SHARE_EVENLY,
    };
    return (struct partition_options){
        .kind = kinds[config->partition],
        .workers = config->partition == PARTITION_OWN ? 1 : (size_t)config->num_partitions,
        .seed = (uint64_t)config->seed,
        .validation_fraction = config->validation_fraction,
        .alpha = config->partition_alpha,
        .classes_each = (size_t)config->classes_per_partition,
        .sizes = config->partition_sizes.values,
    };
}
