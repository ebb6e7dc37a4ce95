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
static struct typical median_of(struct typical *all, size_t count)
{
    qsort(all, count, sizeof *all, by_change);
    return all[(count - 1) / 2];
}

/* A larger site takes more steps. A smaller one has less say in the model, which so lies further
 * from its own best. Both move further. */
static double expected_change(struct typical typical, int64_t samples)
{
    const double ratio = (double)samples / typical.samples;
    return typical.change * fmin(fmax(ratio, 1 / ratio), MAX_SIZE_RATIO);
}

/* A change that is within the model's own values is in line, however little the others do. */
static struct name find_excess(const struct measured_update *own, struct typical parameters,
                               struct typical statistics, struct yardstick yardstick)
{
    const struct extremes change = own->change, parent = yardstick.parent;
    const double factor = yardstick.factor;
    if (parameters.change > 0 && change.parameter > parent.parameter &&
        change.parameter > factor * expected_change(parameters, own->samples))
        return name_of("changed a value by %.3g, against a typical %.3g", change.parameter,
                       parameters.change);
    /* Without others to go by there is only the model, and one of zeros says nothing. */
    if (parameters.change == 0 && parent.parameter > 0 &&
        change.parameter > factor * fmax(parent.parameter, 1))
        return name_of("changed a value by %.3g, in a model whose largest was %.3g",
                       change.parameter, parent.parameter);
    /* A variance grows with the square of a site's contrast. */
    if (statistics.change > 0 && change.statistic > parent.statistic &&
        change.statistic > factor * factor * expected_change(statistics, own->samples))
        return name_of("changed a statistic by %.3g, against a typical %.3g", change.statistic,
                       statistics.change);
    return (struct name){""};
}

bool outliers_find(struct measured_update *updates, size_t count, struct yardstick yardstick,
                   size_t *found, struct error *err)
{
    struct typical parameters = {0}, statistics = {0};
    if (count > 1 && !yardstick.are_mixed) {
        struct typical *all = allocate(2 * count, sizeof *all, err);
        if (!all)
            return false;
        for (size_t i = 0; i < count; i++) {
            const double samples = (double)updates[i].samples;
            all[i] = (struct typical){updates[i].change.parameter, samples};
            all[count + i] = (struct typical){updates[i].change.statistic, samples};
        }
        parameters = median_of(all, count);
        statistics = median_of(all + count, count);
        free(all);
    }
    *found = 0;
    for (size_t i = 0; i < count; i++) {
        updates[i].excess = find_excess(&updates[i], parameters, statistics, yardstick);
        *found += *updates[i].excess.text != '\0';
    }
    return true;
}
