#include "run/round_schedule.h"

#include "base/size.h"

static size_t common_divisor(size_t a, size_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* The number of rounds that have ended once `steps` steps are done. */
static size_t rounds_within(const struct round_schedule *schedule, size_t steps)
{
    const size_t epoch = schedule->steps_per_epoch, every = schedule->local_steps;
    if (every == 0)
        return steps / (epoch * schedule->local_epochs);
    return steps / epoch + steps / every - steps / (epoch / common_divisor(epoch, every) * every);
}

size_t schedule_rounds(const struct round_schedule *schedule)
{
    return rounds_within(schedule, schedule->epochs * schedule->steps_per_epoch);
}

size_t schedule_first_step(const struct round_schedule *schedule, size_t round)
{
    size_t low = 0, high = round * schedule->steps_per_epoch * schedule->local_epochs;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (rounds_within(schedule, middle) < round)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t schedule_epoch_ended(const struct round_schedule *schedule, size_t round)
{
    size_t end = schedule_first_step(schedule, round + 1);
    return end % schedule->steps_per_epoch == 0 ? end / schedule->steps_per_epoch : 0;
}

struct name schedule_describe(const struct round_schedule *schedule, int64_t round)
{
    const size_t last = schedule_first_step(schedule, (size_t)round + 1) - 1,
                 epoch = last / schedule->steps_per_epoch + 1;
    if (schedule->local_steps > 0)
        return name_of("step %zu of epoch %zu/%zu", last % schedule->steps_per_epoch + 1, epoch,
                       schedule->epochs);
    if (schedule->local_epochs > 1)
        return name_of("epochs %zu-%zu/%zu", epoch + 1 - schedule->local_epochs, epoch,
                       schedule->epochs);
    return name_of("epoch %zu/%zu", epoch, schedule->epochs);
}

static size_t count_at(const json_t *record, const char *key)
{
    return min_size((size_t)json_integer_at(record, key), MAX_EPOCH_STEPS);
}

/* A fedavg_worker goes by samples alone, so wherever there is one, everybody has to. */
size_t steps_in_record(const json_t *record, size_t batch_size)
{
    const json_t *sites = json_object_get(record, "sites");
    size_t largest = 1, steps = 1;
    bool by_samples = false;
    for (size_t i = 0; i < (sites ? json_array_size(sites) : 1); i++) {
        const json_t *site = sites ? json_array_get(sites, i) : record;
        largest = max_size(largest, count_at(site, "largest_partition"));
        steps = max_size(steps, count_at(site, "steps"));
        by_samples |= json_object_get(site, "classes") != NULL;
    }
    return by_samples ? divide_up(largest, batch_size) : steps;
}
