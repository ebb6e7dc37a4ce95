#include "train/schedule.h"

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

double schedule_rate(const struct schedule *schedule, size_t step)
{
    double total = (double)(schedule->epochs * schedule->steps_per_epoch);
    size_t epoch = step / schedule->steps_per_epoch;
    switch (schedule->kind) {
    case SCHEDULE_STEP: {
        size_t drops = epoch / schedule->step_epochs;
        return schedule->rate * pow(schedule->gamma, (double)drops);
    }
    case SCHEDULE_COSINE:
        return anneal(schedule->rate, 0, (double)step / total);
    case SCHEDULE_ONE_CYCLE:
        return one_cycle(schedule->rate, (double)step, total);
    case SCHEDULE_LINEAR:
        return schedule->rate * (1 - (double)step / total);
    case SCHEDULE_EXPONENTIAL:
        return schedule->rate * pow(schedule->gamma, (double)epoch);
    default:
        return schedule->rate;
    }
}
