#include "aggregate/outliers.h"

#include <stdlib.h>

#include "base/memory.h"

enum { MAX_SIZE_RATIO = 100 };

struct typical {
    double change, samples;
};

static int by_change(const void *first, const void *second)
{
    const struct typical *a = first, *b = second;
    return a->change != b->change ? (a->change > b->change) - (a->change < b->change)
                                  : (a->samples > b->samples) - (a->samples < b->samples);
}

/* The lower median, so that of two it is the smaller. */
static struct typical median_of(const json_t *updates, const char *key, struct typical *room)
{
    size_t index;
    const json_t *update;
    json_array_foreach (updates, index, update)
        room[index] =
            (struct typical){json_number_at(update, key), json_number_at(update, "samples")};
    qsort(room, index, sizeof *room, by_change);
    return room[(index - 1) / 2];
}

/* A larger site takes more steps. A smaller one has less say in the model, which so lies further
 * from its own best. Both move further. */
static double expected_change(struct typical typical, double samples)
{
    const double ratio = samples / typical.samples;
    return typical.change * fmin(fmax(ratio, 1 / ratio), MAX_SIZE_RATIO);
}

/* A change that is within the model's own values is in line, however little the others do. */
static struct name find_excess(const json_t *own, struct typical parameters,
                               struct typical statistics, struct yardstick yardstick)
{
    const struct extremes change = {json_number_at(own, "largest_change"),
                                    json_number_at(own, "statistic_change")},
                          parent = yardstick.parent;
    const double factor = yardstick.factor, samples = json_number_at(own, "samples");
    if (parameters.change > 0 && change.parameter > parent.parameter &&
        change.parameter > factor * expected_change(parameters, samples))
        return name_of("changed a value by %.3g, against a typical %.3g", change.parameter,
                       parameters.change);
    /* Without others to go by there is only the model, and one of zeros says nothing. */
    if (parameters.change == 0 && parent.parameter > 0 &&
        change.parameter > factor * fmax(parent.parameter, 1))
        return name_of("changed a value by %.3g, in a model whose largest was %.3g",
                       change.parameter, parent.parameter);
    /* A variance grows with the square of a site's contrast. */
    if (statistics.change > 0 && change.statistic > parent.statistic &&
        change.statistic > factor * factor * expected_change(statistics, samples))
        return name_of("changed a statistic by %.3g, against a typical %.3g", change.statistic,
                       statistics.change);
    return (struct name){""};
}

bool outliers_find(json_t *updates, struct yardstick yardstick, size_t *found, struct error *err)
{
    struct typical parameters = {0}, statistics = {0};
    if (json_array_size(updates) > 1 && !yardstick.are_mixed) {
        struct typical *room = allocate(json_array_size(updates), sizeof *room, err);
        if (!room)
            return false;
        parameters = median_of(updates, "largest_change", room);
        statistics = median_of(updates, "statistic_change", room);
        free(room);
    }
    size_t index;
    json_t *update;
    *found = 0;
    json_array_foreach (updates, index, update) {
        const struct name excess = find_excess(update, parameters, statistics, yardstick);
        json_object_del(update, "excess");
        if (*excess.text && json_object_set_new(update, "excess", json_string(excess.text)) != 0)
            return fail_memory(err);
        *found += *excess.text != '\0';
    }
    return true;
}
