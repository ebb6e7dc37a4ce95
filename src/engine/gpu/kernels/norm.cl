/* Batch norm, group norm and affine maps, with the residual sum and the activation that follow.
 *
 * x[set][row][channel]. Batch norm has one set and groups of one channel; group norm has a set for
 * each image. There is a team for each of sums[set][chunk][channel]. Each pass first makes those,
 * in a launch of its own unless a team has a whole group. statistics[set][channel] are the mean and
 * the inverse deviation. */

/* Where a team is, and the values of one member. */
struct share {
    uint32_t set, chunk, channel;
    uint32_t first, step, end;
};

FUNCTION struct share share_of(struct norm_arguments a, struct team team)
{
    const struct site site = site_of(team.index, a.chunks, a.channels);
    const uint32_t row = site.position * MEMBERS + team.member,
                   end = (site.image + 1) * a.rows * a.channels;
    const struct share share = {
        site.image,
        site.position,
        site.channel,
        row < a.rows ? (site.image * a.rows + row) * a.channels + site.channel : end,
        a.chunks * MEMBERS * a.channels,
        end};
    return share;
}

#define FOR_EACH_RUN_OF(share) FOR_EACH_RUN ((share).first, (share).end, (share).step)
#define FOR_EACH_VALUE_OF(share) FOR_EACH_IN_RUN (at, (share).end, (share).step)

FUNCTION uint32_t first_in_group(struct norm_arguments a, uint32_t channel)
{
    return quotient(channel, a.width) * a.width.value;
}

/* Measuring from one of a group's values keeps a large mean from drowning the variance. */
FUNCTION float pivot_of(struct norm_arguments a, struct share share, GLOBAL const float *x)
{
    return x[(share.set * a.rows + a.rows / 2) * a.channels + first_in_group(a, share.channel)];
}

FUNCTION struct pair moments_of(struct team team, struct share share, GLOBAL const float *x,
                                float pivot)
{
    struct pair sums = {0, 0};
    FOR_EACH_STEP (at, share.first, share.end, share.step) {
        const float distance = only_if(counts, x[at] - pivot);
        sums.first += distance;
        sums.second += distance * distance;
    }
    return team_sums(team, sums);
}

/* Over some chunks of some channels, each times its weight unless `weights` is null. */
FUNCTION struct pair total_of(struct team team, GLOBAL const struct pair *sums, uint32_t channels,
                              uint32_t chunks, struct divisor width, GLOBAL const float *weights)
{
    struct pair total = {0, 0};
    FOR_EACH_SHARE (team, at, chunks * width.value) {
        const uint32_t chunk = quotient(at, width), channel = at - chunk * width.value;
        const struct pair sum = sums[chunk * channels + channel];
        const float weight = weights ? weights[channel] : 1;
        total.first += only_if(counts, weight * sum.first);
        total.second += only_if(counts, weight * sum.second);
    }
    return team_sums(team, total);
}

FUNCTION struct pair group_total(struct norm_arguments a, struct team team, struct share share,
                                 GLOBAL const struct pair *sums, GLOBAL const float *weights)
{
    const uint32_t first = first_in_group(a, share.channel);
    return total_of(team, sums + share.set * a.chunks * a.channels + first, a.channels, a.chunks,
                    a.width, weights ? weights + first : weights);
}

KERNEL norm_moments(uint32_t count, struct norm_arguments a, GLOBAL const float *x,
                    GLOBAL struct pair *sums)
{
    JOIN_TEAM(team, count);
    const struct share share = share_of(a, team);
    const struct pair moments = moments_of(team, share, x, pivot_of(a, share, x));
    if (team.member == 0)
        sums[team.index] = moments;
}

/* With a momentum, a channel's leader moves the running statistics. */
FUNCTION struct pair measure(struct norm_arguments a, struct team team, struct share share,
                             GLOBAL float *parameters, GLOBAL const struct pair *sums,
                             GLOBAL const float *x)
{
    const float pivot = pivot_of(a, share, x), values = (float)(a.rows * a.width.value);
    const struct pair total =
        sums ? group_total(a, team, share, sums, 0) : moments_of(team, share, x, pivot);
    const float distance = total.first / values, mean = pivot + distance,
                spread = total.second / values - distance * distance,
                variance = spread < 0 ? 0 : spread;
    if (a.momentum > 0 && share.chunk == 0 && team.member == 0) {
        GLOBAL float *means = parameters + a.running_mean + share.channel,
                     *variances = parameters + a.running_variance + share.channel;
        const struct pair old = {*means, *variances};
        *means = old.first + a.momentum * (mean - old.first);
        *variances = old.second + a.momentum * (variance * values / (values - 1) - old.second);
    }
    const struct pair statistics = {mean, 1 / sqrtf(variance + a.epsilon)};
    return statistics;
}

FUNCTION struct pair recall(struct norm_arguments a, GLOBAL const float *parameters,
                            uint32_t channel)
{
    const struct pair statistics = {
        value_or(parameters, a.running_mean, channel, 0),
        a.running_variance == ABSENT
            ? a.scale
            : 1 / sqrtf(parameters[a.running_variance + channel] + a.epsilon)};
    return statistics;
}

FUNCTION float standardized(float x, struct pair statistics)
{
    return (x - statistics.first) * statistics.second;
}

KERNEL norm_apply(uint32_t count, struct norm_arguments a, GLOBAL float *parameters,
                  GLOBAL const struct pair *sums, GLOBAL struct pair *statistics,
                  GLOBAL const float *x, GLOBAL const float *side, GLOBAL float *y)
{
    JOIN_TEAM(team, count);
    const struct share share = share_of(a, team);
    const float weight = value_or(parameters, a.weight, share.channel, 1),
                bias = value_or(parameters, a.bias, share.channel, 0) + a.shift;
    const struct pair ours = a.is_measured ? measure(a, team, share, parameters, sums, x)
                                           : recall(a, parameters, share.channel);
    if (share.chunk == 0 && team.member == 0)
        statistics[share.set * a.channels + share.channel] = ours;
    FOR_EACH_RUN_OF (share) {
        float z[RUN];
        FOR_EACH_VALUE_OF (share)
            z[i] = standardized(x[at], ours) * weight + bias + (side ? side[at] : 0);
        FOR_EACH_VALUE_OF (share)
            if (counts)
                y[at] = activated(z[i], a.curve);
    }
}

/* The sums of dz, plain and times the standardized x. It turns dy into dz on its way. */
FUNCTION struct pair slopes_of(struct norm_arguments a, struct team team, struct share share,
                               GLOBAL const float *parameters, struct pair statistics,
                               GLOBAL const float *x, GLOBAL const float *side, GLOBAL float *dy)
{
    const float weight = value_or(parameters, a.weight, share.channel, 1),
                bias = value_or(parameters, a.bias, share.channel, 0) + a.shift;
    struct pair sums = {0, 0};
    FOR_EACH_RUN_OF (share) {
        float standard[RUN], z[RUN], dz[RUN];
        FOR_EACH_VALUE_OF (share) {
            standard[i] = standardized(x[at], statistics);
            z[i] = standard[i] * weight + bias + (side ? side[at] : 0);
            dz[i] = dy[at];
        }
        FOR_EACH_VALUE_OF (share) {
            if (!counts)
                break;
            if (a.curve.function != IDENTITY)
                dy[at] = dz[i] *= slope_at(z[i], a.curve);
            sums.first += dz[i];
            sums.second += dz[i] * standard[i];
        }
    }
    return team_sums(team, sums);
}

KERNEL norm_slopes(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                   GLOBAL const struct pair *statistics, GLOBAL const float *x,
                   GLOBAL const float *side, GLOBAL float *dy, GLOBAL struct pair *sums)
{
    JOIN_TEAM(team, count);
    const struct share share = share_of(a, team);
    const struct pair slopes =
        slopes_of(a, team, share, parameters, statistics[share.set * a.channels + share.channel], x,
                  side, dy);
    if (team.member == 0)
        sums[team.index] = slopes;
}

/* Each value also moved its group's mean and variance; the correction accounts for that. dx may be
 * dside. */
KERNEL norm_backward(uint32_t count, struct norm_arguments a, GLOBAL const float *parameters,
                     GLOBAL const struct pair *statistics, GLOBAL const float *x,
                     GLOBAL const float *side, GLOBAL float *dy, GLOBAL const struct pair *sums,
                     GLOBAL float *gradients, GLOBAL float *dx, GLOBAL float *dside)
{
    JOIN_TEAM(team, count);
    const struct share share = share_of(a, team);
    const struct pair ours = statistics[share.set * a.channels + share.channel];
    const float weight = value_or(parameters, a.weight, share.channel, 1),
                values = (float)(a.rows * a.width.value);
    const struct divisor one = {1, 1, 0};
    /* Where there are several sets, only the first needs the channel's total. */
    const struct pair channel =
        sums ? total_of(team, sums + share.channel, a.channels,
                        a.sets == 1 || team.index < a.channels ? a.sets * a.chunks : 0, one, 0)
             : slopes_of(a, team, share, parameters, ours, x, side, dy);
    struct pair group = {weight * channel.first, weight * channel.second};
    if (sums && (a.sets > 1 || a.width.value > 1))
        group = group_total(a, team, share, sums, a.weight == ABSENT ? 0 : parameters + a.weight);
    if (team.index < a.channels && team.member == 0) {
        if (a.weight != ABSENT)
            gradients[a.weight + share.channel] = channel.second;
        if (a.bias != ABSENT)
            gradients[a.bias + share.channel] = channel.first;
    }
    const int32_t adds = dx && a.add && dx != dside;
    const struct pair means = {group.first / values, group.second / values};
    FOR_EACH_RUN_OF (share) {
        float to_x[RUN], to_side[RUN];
        FOR_EACH_VALUE_OF (share) {
            const float correction =
                only_if(a.is_measured, means.first + standardized(x[at], ours) * means.second);
            to_x[i] = (dy[at] * weight - correction) * ours.second + (adds ? dx[at] : 0);
            to_side[i] = dy[at] + (dside && a.add_to_side ? dside[at] : 0);
        }
        FOR_EACH_VALUE_OF (share) {
            if (counts && dside)
                dside[at] = to_side[i];
            if (counts && dx)
                dx[at] = to_x[i] + (dx == dside ? to_side[i] : 0);
        }
    }
}
