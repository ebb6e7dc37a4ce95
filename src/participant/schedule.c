#include "participant/schedule.h"

#include <math.h>

static double anneal(double from, double to, double progress)
{
    return to + (from - to) * (1 + cos(M_PI * progress)) / 2;
}

/* PyTorch's OneCycleLR with its defaults, but leaving the momentum alone. */
static double one_cycle(double peak, double step, double total)
{
    double top = 0.3 * total - 1, start = peak / 25;
    if (step < top)
        return anneal(start, peak, step / top);
    return anneal(peak, start / 1e4, (step - top) / (total - 1 - top));
}

double schedule_rate(const struct config *config, size_t steps_per_epoch, size_t step)
{
    const double rate = config->learning_rate,
                 total = (double)((size_t)config->num_epochs * steps_per_epoch);
    const size_t epoch = step / steps_per_epoch, drops = epoch / (size_t)config->lr_step_epochs;
    switch (config->lr_schedule) {
    case RATE_STEP:
        return rate * pow(config->lr_gamma, (double)drops);
    case RATE_COSINE:
        return anneal(rate, 0, (double)step / total);
    case RATE_ONE_CYCLE:
        return one_cycle(rate, (double)step, total);
    case RATE_LINEAR:
        return rate * (1 - (double)step / total);
    case RATE_EXPONENTIAL:
        return rate * pow(config->lr_gamma, (double)epoch);
    default:
        return rate;
    }
}
