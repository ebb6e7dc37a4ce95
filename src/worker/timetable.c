#include "worker/timetable.h"

static size_t common_divisor(size_t a, size_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* The number of rounds that have ended once `steps` steps are done. */
static size_t rounds_within(const struct timetable *timetable, size_t steps)
{
    const size_t epoch = timetable->steps_per_epoch, every = timetable->local_steps;
    if (every == 0)
        return steps / (epoch * timetable->local_epochs);
    return steps / epoch + steps / every - steps / (epoch / common_divisor(epoch, every) * every);
}

size_t timetable_rounds(const struct timetable *timetable)
{
    return rounds_within(timetable, timetable->epochs * timetable->steps_per_epoch);
}

size_t timetable_start(const struct timetable *timetable, size_t round)
{
    size_t low = 0, high = round * timetable->steps_per_epoch * timetable->local_epochs;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (rounds_within(timetable, middle) < round)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t timetable_epoch_ended(const struct timetable *timetable, size_t round)
{
    size_t end = timetable_start(timetable, round + 1);
    return end % timetable->steps_per_epoch == 0 ? end / timetable->steps_per_epoch : 0;
}
