/* Krum (Blanchard et al., 2017): the one whole model that lies closest to its nearest others. */
#include <stdlib.h>

#include "aggregate/reduce.h"

static double squared_distance(const double *first, const double *second, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (first[i] - second[i]) * (first[i] - second[i]);
    return sum;
}

static bool add_distances(const struct reduction *job, size_t index, double *distances,
                          struct bytes *table, struct error *err)
{
    size_t rows;
    for (struct slice piece = {0}; reduction_gather(job, index, &piece, table, &rows, err);) {
        if (piece.count == 0)
            return true;
        const double *values = (const double *)table->data;
        for (size_t a = 0; a < rows; a++)
            for (size_t b = 0; b < a; b++)
                distances[b * rows + a] = distances[a * rows + b] += squared_distance(
                    values + a * piece.count, values + b * piece.count, piece.count);
    }
    return false;
}

/* With f faulty ones, a model's score is over its n - f - 2 nearest. Of equals, the first wins. */
static const struct contribution *choose(const struct reduction *job, struct error *err)
{
    const size_t count = job->count, faulty = trimmed_count(&job->options, count),
                 nearest = min_size(max_size(count - faulty, 3) - 2, count - 1);
    double *distances = allocate(count * count, sizeof *distances, err), least = INFINITY;
    struct bytes table = {0};
    bool measured = distances != NULL;
    for (size_t i = 0; measured && i < job->result->count; i++)
        if (job->result->tensors[i].role <= ROLE_STATISTIC)
            measured = add_distances(job, i, distances, &table, err);
    const struct contribution *chosen = measured ? job->terms : NULL;
    for (size_t i = 0; measured && i < count; i++) {
        double *own = distances + i * count, score = 0;
        sort_values(own, count);
        for (size_t rank = 1; rank <= nearest; rank++)
            score += own[rank];
        chosen = score < least ? &job->terms[i] : chosen;
        least = fmin(least, score);
    }
    free(table.data);
    free(distances);
    return chosen;
}

const struct strategy krum_strategy = {"krum", "trim_fraction", .choose = choose};
