/* Batch norm, group norm and affine maps, with the residual sum and the activation that follow.
 *
 * x[set][row][channel]. Batch norm has one set and groups of one channel; group norm has a set for
 * each image. sums[set][chunk][channel] lead to statistics[set][group]. */

FUNCTION float value_or(GLOBAL const float *parameters, uint32_t offset, uint32_t channel,
                        float otherwise)
{
    return offset == ABSENT ? otherwise : parameters[offset + channel];
}

/* Measuring from one of a group's values keeps a large mean from drowning the variance. */
FUNCTION float pivot_of(struct norm_arguments a, GLOBAL const float *x, uint32_t set,
                        uint32_t channel)
{
    return x[(set * a.rows + a.rows / 2) * a.channels + channel / a.width * a.width];
}

FUNCTION uint32_t group_of(struct norm_arguments a, uint32_t set, uint32_t channel)
{
    return (set * a.channels + channel) / a.width;
}

/* Over the chunks of some adjacent sets. */
FUNCTION struct norm_sums channel_total(struct norm_arguments a,
                                        GLOBAL const struct norm_sums *sums, uint32_t set,
                                        uint32_t sets, uint32_t channel)
{
    struct norm_sums total = {0, 0};
    for (uint32_t chunk = set * a.chunks; chunk < (set + sets) * a.chunks; chunk++) {
        total.plain += sums[chunk * a.channels + channel].plain;
        total.weighted += sums[chunk * a.channels + channel].weighted;
    }
    return total;
}

/* Over a group's values, each channel times its weight unless `weights` is null. */
FUNCTION struct norm_sums group_means(struct norm_arguments a, GLOBAL const struct norm_sums *sums,
                                      uint32_t group, GLOBAL const float *weights)
{
    const uint32_t set = group * a.width / a.channels, first = group * a.width % a.channels;
    struct norm_sums means = {0, 0};
    for (uint32_t channel = first; channel < first + a.width; channel++) {
        const struct norm_sums total = channel_total(a, sums, set, 1, channel);
        const float share = (weights ? weights[channel] : 1) / (float)(a.rows * a.width);
        means.plain += share * total.plain;
        means.weighted += share * total.weighted;
    }
    return means;
}

/* A thread for each of the sums. */
KERNEL norm_moments(uint32_t count, struct norm_arguments a, GLOBAL const float *x,
                    GLOBAL struct norm_sums *sums)
{
    const uint32_t i = THREAD, channel = i % a.channels, set = i / a.channels / a.chunks;
    if (i >= count)
        return;
    const float pivot = pivot_of(a, x, set, channel);
    struct norm_sums sum = {0, 0};
    for (uint32_t row = i / a.channels % a.chunks; row < a.rows; row += a.chunks) {
        const float distance = x[(set * a.rows + row) * a.channels + channel] - pivot;
        sum.plain += distance;
        sum.weighted += distance * distance;
    }
    sums[i] = sum;
}

/* A thread for each group. With a momentum, it moves the running statistics. */
KERNEL norm_measure(uint32_t count, struct norm_arguments a, GLOBAL const float *x,
                    GLOBAL const struct norm_sums *sums, GLOBAL float *parameters,
                    GLOBAL struct norm_statistics *statistics)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct norm_sums means = group_means(a, sums, i, 0);
    const float mean = means.plain +
                       pivot_of(a, x, i * a.width / a.channels, i * a.width % a.channels),
                spread = means.weighted - means.plain * means.plain,
                variance = spread < 0 ? 0 : spread;
    statistics[i].mean = mean;
    statistics[i].inverse_deviation = 1 / sqrtf(variance + a.epsilon);
    if (a.momentum > 0) {
        const float unbiased = variance * (float)a.rows / (float)(a.rows - 1);
        parameters[a.running_mean + i] += a.momentum * (mean - parameters[a.running_mean + i]);
        parameters[a.running_variance + i] +=
            a.momentum * (unbiased - parameters[a.running_variance + i]);
    }
}

KERNEL norm_recall(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                   GLOBAL struct norm_statistics *statistics)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    statistics[i].mean = value_or(parameters, a.running_mean, i, 0);
    statistics[i].inverse_deviation =
        a.running_variance == ABSENT ? a.scale
                                     : 1 / sqrtf(parameters[a.running_variance + i] + a.epsilon);
}

FUNCTION float standardized(float x, GLOBAL const struct norm_statistics *group)
{
    return (x - group->mean) * group->inverse_deviation;
}

FUNCTION float rescaled(struct norm_arguments a, GLOBAL const float *parameters, uint32_t channel,
                        float standard)
{
    return standard * value_or(parameters, a.weight, channel, 1) +
           value_or(parameters, a.bias, channel, 0) + a.shift;
}

KERNEL norm_apply(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                  GLOBAL const struct norm_statistics *statistics, GLOBAL const float *x,
                  GLOBAL const float *side, GLOBAL float *y)
{
    const uint32_t i = THREAD, channel = i % a.channels;
    if (i >= count)
        return;
    const float standard =
        standardized(x[i], statistics + group_of(a, i / (a.rows * a.channels), channel));
    y[i] = activated(rescaled(a, parameters, channel, standard) + (side ? side[i] : 0), a.curve);
}

/* A thread for each of the sums. It multiplies dy by the activation's slope on its way. */
KERNEL norm_differentiate(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                          GLOBAL const struct norm_statistics *statistics, GLOBAL const float *x,
                          GLOBAL const float *side, GLOBAL float *dy, GLOBAL struct norm_sums *sums)
{
    const uint32_t i = THREAD, channel = i % a.channels, set = i / a.channels / a.chunks;
    if (i >= count)
        return;
    struct norm_sums sum = {0, 0};
    for (uint32_t row = i / a.channels % a.chunks; row < a.rows; row += a.chunks) {
        const uint32_t at = (set * a.rows + row) * a.channels + channel;
        const float standard = standardized(x[at], statistics + group_of(a, set, channel)),
                    z = rescaled(a, parameters, channel, standard) + (side ? side[at] : 0),
                    dz = dy[at] * slope_at(z, a.curve);
        dy[at] = dz;
        sum.plain += dz;
        sum.weighted += dz * standard;
    }
    sums[i] = sum;
}

/* A thread for each channel, and then one for each group. */
KERNEL norm_gather(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                   GLOBAL const struct norm_sums *sums, GLOBAL float *gradients,
                   GLOBAL struct norm_statistics *statistics)
{
    const uint32_t i = THREAD;
    if (i < a.channels) {
        const struct norm_sums total = channel_total(a, sums, 0, a.sets, i);
        if (a.weight != ABSENT)
            gradients[a.weight + i] = total.weighted;
        if (a.bias != ABSENT)
            gradients[a.bias + i] = total.plain;
    } else if (i < count) {
        statistics[i - a.channels].slopes =
            group_means(a, sums, i - a.channels, a.weight == ABSENT ? 0 : parameters + a.weight);
    }
}

/* Each value also moved its group's mean and variance; the correction accounts for that. */
KERNEL norm_backward(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                     GLOBAL const struct norm_statistics *statistics, GLOBAL const float *x,
                     GLOBAL const float *dz, GLOBAL float *dx, GLOBAL float *dside)
{
    const uint32_t i = THREAD, channel = i % a.channels;
    if (i >= count)
        return;
    GLOBAL const struct norm_statistics *group =
        statistics + group_of(a, i / (a.rows * a.channels), channel);
    const float correction =
        a.is_measured ? group->slopes.plain + standardized(x[i], group) * group->slopes.weighted
                      : 0;
    if (dside)
        store_or_add(dside + i, dz[i], a.add_to_side);
    if (dx)
        store_or_add(dx + i,
                     (dz[i] * value_or(parameters, a.weight, channel, 1) - correction) *
                         group->inverse_deviation,
                     a.add);
}
