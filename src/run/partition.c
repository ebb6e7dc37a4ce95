#include "run/partition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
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
                err, "partition_sizes adds up to %.0f, but there are %zu training examples", sum,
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
        "partition: dirichlet left a worker with under %d examples in each of %d draws; raise "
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

/* McMahan et al. (2017): the images, sorted by class, are cut into equal shards. */
static bool deal_shards(struct deal *deal, struct error *err)
{
    const size_t workers = deal->options->workers, shards = workers * deal->options->classes_each;
    if (shards > deal->total)
        return fail_usage(err,
                          "partition: shards needs %zu, but there are only %zu training examples; "
                          "lower classes_per_partition or num_partitions",
                          shards, deal->total);
    uint32_t *order = allocate(shards, sizeof *order, err);
    if (!order)
        return false;
    random_permutation(&deal->random, order, shards);
    for (size_t pool = 0, place = 0; pool < deal->pools; pool++)
        for (size_t i = 0; i < deal->available[pool]; i++, place++)
            deal->quotas[pool * workers + order[place * shards / deal->total] % workers]++;
    free(order);
    return true;
}

/* From the logarithms of a worker's mix to its weights, among the pools that have images left. */
static double weigh_pools(const struct deal *deal, const double *mix, double *weights)
{
    double highest = -INFINITY, sum = 0;
    for (size_t pool = 0; pool < deal->pools; pool++)
        highest = deal->available[pool] > 0 ? fmax(highest, mix[pool]) : highest;
    for (size_t pool = 0; pool < deal->pools; pool++)
        sum += weights[pool] = deal->available[pool] == 0 ? 0
                               : isfinite(highest)        ? exp(mix[pool] - highest)
                                                          : 1;
    return sum;
}

static size_t draw_pool(struct deal *deal, const double *weights, double sum)
{
    size_t chosen = 0;
    double left = sum * random_uniform(&deal->random);
    for (size_t pool = 0; pool < deal->pools && left > 0; pool++) {
        chosen = weights[pool] > 0 ? pool : chosen;
        left -= weights[pool];
    }
    return chosen;
}

/* Hsu et al. (2019): each worker draws as many images, by a mix from Dirichlet(alpha * prior). */
static bool deal_mixes(struct deal *deal, struct error *err)
{
    const size_t workers = deal->options->workers, pools = deal->pools;
    double *prior = allocate(3 * pools, sizeof *prior, err);
    if (!prior)
        return false;
    double *mix = prior + pools, *weights = mix + pools;
    for (size_t pool = 0; pool < pools; pool++)
        prior[pool] = (double)deal->available[pool] / (double)deal->total;
    for (size_t worker = 0, given = 0; worker < workers; worker++) {
        for (size_t pool = 0; pool < pools; pool++)
            if (prior[pool] > 0)
                mix[pool] = random_log_gamma(&deal->random, deal->options->alpha * prior[pool]);
        for (double sum = weigh_pools(deal, mix, weights);
             given < deal->total * (worker + 1) / workers; given++) {
            const size_t pool = draw_pool(deal, weights, sum);
            deal->quotas[pool * workers + worker]++;
            if (--deal->available[pool] == 0)
                sum = weigh_pools(deal, mix, weights);
        }
    }
    free(prior);
    return true;
}

static const struct {
    bool (*deal)(struct deal *deal, struct error *err);
    bool by_class;
} partitioners[] = {
    [PARTITION_IID] = {deal_evenly, false},
    [PARTITION_DIRICHLET] = {deal_by_dirichlet, true},
    [PARTITION_CLASSES] = {deal_by_classes, true},
    [PARTITION_SIZES] = {deal_by_sizes, false},
    [PARTITION_OWN] = {deal_evenly, false},
    [PARTITION_GROUP] = {NULL, false},
    [PARTITION_SHARDS] = {deal_shards, true},
    [PARTITION_DIRICHLET_MIX] = {deal_mixes, true},
};

/* The images in random order. Those of a group follow each other, and count as of its first's pool.
 */
struct queue {
    uint32_t *images;
    uint32_t *owners; /* For each place; the number of workers stands for nobody. */
    const uint32_t *labels, *groups;
    size_t count;
};

static size_t group_end(const struct queue *queue, size_t first)
{
    size_t end = first + 1;
    while (queue->groups && end < queue->count &&
           queue->groups[queue->images[end]] == queue->groups[queue->images[first]])
        end++;
    return end;
}

static size_t pool_at(const struct deal *deal, const struct queue *queue, size_t place)
{
    return deal->pools > 1 ? queue->labels[queue->images[place]] : 0;
}

/* A counting sort, by the place that each group's number has in the shuffled order. */
static bool gather_groups(struct queue *queue, struct error *err)
{
    uint32_t *starts = allocate(queue->count, sizeof *starts, err), reached = 0;
    if (!starts)
        return false;
    for (size_t image = 0; image < queue->count; image++)
        starts[queue->groups[image]]++;
    for (size_t i = 0; i < queue->count; i++) {
        const uint32_t size = starts[queue->images[i]];
        starts[queue->images[i]] = reached;
        reached += size;
    }
    for (uint32_t image = 0; image < queue->count; image++)
        queue->images[starts[queue->groups[image]]++] = image;
    free(starts);
    return true;
}

/* Whole groups, and at least one, while a group is left for each worker. */
static size_t hold_out_groups(const struct queue *queue, size_t wanted, size_t workers)
{
    size_t left = 0, held_out = 0;
    for (size_t at = 0; at < queue->count; at = group_end(queue, at))
        left++;
    for (; held_out < wanted && left > workers; left--) {
        const size_t end = group_end(queue, held_out);
        if (held_out > 0 && end > wanted && end - wanted > wanted - held_out)
            break;
        held_out = end;
    }
    return held_out;
}

static bool count_pools(struct deal *deal, const struct queue *queue, struct error *err)
{
    for (size_t first = deal->held_out, end; first < queue->count; first = end) {
        end = group_end(queue, first);
        deal->available[pool_at(deal, queue, first)] += end - first;
        for (size_t i = first; deal->options->kind == PARTITION_CLASSES && i < end; i++)
            if (pool_at(deal, queue, i) != pool_at(deal, queue, first))
                return fail_usage(err,
                                  "partition: classes cannot keep whole a group (group_column) "
                                  "that has examples of two classes");
    }
    return true;
}

/* An image goes to the first worker with quota left, and a group to the one with the most. */
static bool choose_owners(struct deal *deal, const struct queue *queue, struct error *err)
{
    if (!count_pools(deal, queue, err) || !partitioners[deal->options->kind].deal(deal, err))
        return false;
    const size_t workers = deal->options->workers;
    size_t *first_open = deal->available;
    memset(first_open, 0, deal->pools * sizeof *first_open);
    for (size_t first = deal->held_out, end; first < queue->count; first = end) {
        const size_t pool = pool_at(deal, queue, first);
        size_t *quotas = deal->quotas + pool * workers;
        while (first_open[pool] < workers && quotas[first_open[pool]] == 0)
            first_open[pool]++;
        size_t owner = first_open[pool];
        for (size_t i = owner + 1; queue->groups && i < workers; i++)
            owner = quotas[i] > quotas[owner] ? i : owner;
        end = group_end(queue, first);
        if (owner < workers)
            quotas[owner] -= min_size(quotas[owner], end - first);
        for (size_t i = first; i < end; i++)
            queue->owners[i] = (uint32_t)owner;
    }
    return true;
}

/* Workers are numbered like the groups' first images. */
static bool give_groups(struct deal *deal, const struct queue *queue, struct error *err)
{
    if (!queue->groups)
        return fail_usage(err, "partition: group needs a table with a group_column");
    uint32_t *owners = allocate(queue->count, sizeof *owners, err), groups = 0; /* 1 + a worker. */
    if (!owners)
        return false;
    for (size_t image = 0; image < queue->count; image++)
        if (owners[queue->groups[image]] == 0)
            owners[queue->groups[image]] = ++groups;
    for (size_t i = 0; i < queue->count; i++)
        queue->owners[i] = owners[queue->groups[queue->images[i]]] - 1;
    free(owners);
    return groups == deal->options->workers ||
           fail_usage(err,
                      "partition: group has a worker for each value of group_column, so it needs "
                      "num_partitions: %u",
                      groups);
}

void partitions_fill(struct partitions *partitions, size_t workers, const uint32_t *images,
                     const uint32_t *owners, size_t count)
{
    for (size_t i = 0; i < count; i++)
        partitions->starts[owners[i]]++;
    for (size_t i = 0; i < workers; i++)
        partitions->starts[i + 1] += partitions->starts[i];
    for (size_t i = count; i-- > 0;)
        partitions->indices[--partitions->starts[owners[i]]] = images ? images[i] : (uint32_t)i;
}

static bool hand_out(struct partitions *partitions, struct deal *deal, const struct queue *queue,
                     struct error *err)
{
    const size_t workers = deal->options->workers;
    memcpy(partitions->indices, queue->images, deal->held_out * sizeof *queue->images);
    partitions->starts[0] = deal->held_out;
    partitions_fill(partitions, workers, queue->images + deal->held_out,
                    queue->owners + deal->held_out, deal->total);
    for (size_t i = 0; i < workers; i++)
        if (partition_size(partitions, i) == 0)
            return fail_usage(
                err,
                "worker %zu would get none of the %zu training examples%s; lower num_partitions "
                "or change the partition",
                i, deal->total, queue->groups ? ", since group_column keeps groups whole" : "");
    return true;
}

static size_t hold_out_first(const struct queue *queue, const struct partition_options *options)
{
    size_t count = (size_t)llround(options->validation_fraction * (double)queue->count);
    if (options->validation_fraction > 0 && queue->count > options->workers)
        count = max_size(count, 1);
    return queue->groups ? hold_out_groups(queue, count, options->workers) : count;
}

/* Moves them to the front, and keeps the order otherwise. The owners serve as room. A group that is
 * a worker's is never held out whole. */
static size_t hold_out_marked(const struct queue *queue, const struct partition_options *options)
{
    size_t count = 0, others = 0;
    for (size_t first = 0, end; first < queue->count; first = end) {
        bool can_spare = options->kind != PARTITION_GROUP;
        end = group_end(queue, first);
        for (size_t i = first; i < end; i++)
            can_spare |= !options->marks[queue->images[i]];
        for (size_t i = first; i < end; i++) {
            if (can_spare && options->marks[queue->images[i]])
                queue->images[count++] = queue->images[i];
            else
                queue->owners[others++] = queue->images[i];
        }
    }
    memcpy(queue->images + count, queue->owners, others * sizeof *queue->images);
    return count;
}

static bool shuffle(struct queue *queue, struct deal *deal, struct error *err)
{
    const struct partition_options *options = deal->options;
    struct random order = random_stream(options->seed, 0, 0, PURPOSE_VALIDATION);
    random_permutation(&order, queue->images, queue->count);
    if (queue->groups && !gather_groups(queue, err))
        return false;
    deal->held_out =
        options->marks ? hold_out_marked(queue, options) : hold_out_first(queue, options);
    deal->total = queue->count - deal->held_out;
    return true;
}

bool partitions_create(struct partitions *partitions, const struct partition_options *options,
                       const uint32_t *labels, size_t count, size_t classes, struct error *err)
{
    const size_t workers = options->workers;
    struct deal deal = {options, random_stream(options->seed, 0, 0, PURPOSE_PARTITION),
                        partitioners[options->kind].by_class ? classes : 1};
    struct queue queue = {.labels = labels, options->groups, count};
    *partitions = (struct partitions){0};
    if (partitioners[options->kind].by_class && options->task != TASK_MULTICLASS)
        return fail_usage(err,
                          "this partition goes by each example's class, and task: %s has none; "
                          "choose iid, sizes, group or own",
                          config_choice(&(struct config){.task = options->task}, "task").text);
    const bool made =
        (partitions->indices = allocate(count, sizeof(uint32_t), err)) &&
        (partitions->starts = allocate(workers + 1, sizeof(size_t), err)) &&
        (queue.images = allocate(count, sizeof(uint32_t), err)) &&
        (queue.owners = allocate(count, sizeof(uint32_t), err)) &&
        (deal.available = allocate(deal.pools, sizeof(size_t), err)) &&
        (deal.quotas = allocate(deal.pools * workers, sizeof(size_t), err)) &&
        (deal.totals = allocate(workers, sizeof(size_t), err)) &&
        (deal.shares = allocate(workers, sizeof(double), err)) && shuffle(&queue, &deal, err) &&
        (options->kind == PARTITION_GROUP ? give_groups : choose_owners)(&deal, &queue, err) &&
        hand_out(partitions, &deal, &queue, err);
    free(queue.images);
    free(queue.owners);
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

struct partition_options partition_options_of(const struct config *config)
{
    return (struct partition_options){
        .kind = config->partition,
        .workers = config->partition == PARTITION_OWN ? 1 : (size_t)config->num_partitions,
        .seed = (uint64_t)config->seed,
        .alpha = config->partition_alpha,
        .classes_each = (size_t)config->classes_per_partition,
        .sizes = config->partition_sizes.values,
        .task = (enum task)config->task,
    };
}
