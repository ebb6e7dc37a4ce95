/* Kernels that follow links. Going forward they walk the links of each output, and going backward
 * those of each input. */

struct site {
    uint32_t image, position, channel;
};

FUNCTION struct site site_of(uint32_t index, uint32_t positions, uint32_t channels)
{
    const struct site site = {index / channels / positions, index / channels % positions,
                              index % channels};
    return site;
}

/* Of the same image and channel, at one of so many positions. */
FUNCTION uint32_t index_at(struct site site, uint32_t position, uint32_t positions,
                           uint32_t channels)
{
    return (site.image * positions + position) * channels + site.channel;
}

#define FOR_EACH_LINK_OF(site) \
    FOR_EACH_STEP (k, starts[(site).position], starts[(site).position + 1], 1)

/* A team for each value. */
KERNEL combine(uint32_t count, struct combine_arguments a, GLOBAL const uint32_t *starts,
               GLOBAL const struct weighted_link *links, GLOBAL const float *from, GLOBAL float *to)
{
    JOIN_TEAM(team, count);
    const struct site site = site_of(team.index, a.targets, a.inner);
    const uint32_t length = starts[site.position + 1] - starts[site.position];
    float sum = 0;
    links += starts[site.position];
    FOR_EACH_SHARE (team, k, length)
        sum += only_if(
            counts,
            links[k].weight *
                from[a.from + index_at(site, a.is_backward ? links[k].output : links[k].input,
                                       a.sources, a.inner)]);
    sum = team_sum(team, sum);
    if (team.member == 0 && (length > 0 || !a.is_partial))
        store_or_add(to + a.to + team.index, sum, a.add);
}

/* A NaN wins. */
KERNEL max_pool(uint32_t count, struct pool_arguments a, GLOBAL const uint32_t *starts,
                GLOBAL const struct tap_link *links, GLOBAL const float *x, GLOBAL float *y,
                GLOBAL uint8_t *choices)
{
    if (THREAD >= count)
        return;
    const struct site site = site_of(THREAD, a.outputs, a.channels);
    float largest = a.least;
    uint32_t choice = 255; /* No tap has this number. */
    FOR_EACH_LINK_OF (site) {
        const float value = x[index_at(site, links[k].input, a.inputs, a.channels)];
        const uint32_t tap = links[k].tap, wins = counts && (value > largest || isnan(value));
        largest = wins ? value : largest;
        choice = wins ? tap : choice;
    }
    y[THREAD] = largest;
    choices[THREAD] = (uint8_t)choice;
}

KERNEL max_pool_backward(uint32_t count, struct pool_arguments a, GLOBAL const uint32_t *starts,
                         GLOBAL const struct tap_link *links, GLOBAL const float *dy,
                         GLOBAL const uint8_t *choices, GLOBAL float *dx)
{
    if (THREAD >= count)
        return;
    const struct site x = site_of(THREAD, a.inputs, a.channels);
    float sum = 0;
    FOR_EACH_LINK_OF (x) {
        const uint32_t at = index_at(x, links[k].output, a.outputs, a.channels);
        sum += only_if(counts & (choices[at] == links[k].tap), dy[at]);
    }
    store_or_add(dx + THREAD, sum, a.add);
}

FUNCTION float seen_by(struct depthwise_arguments a, GLOBAL const uint32_t *sources,
                       GLOBAL const float *x, struct site site, uint32_t tap)
{
    const uint32_t source = sources[site.position * a.taps + tap];
    return only_if(source != ABSENT,
                   x[index_at(site, source == ABSENT ? 0 : source, a.sources, a.channels)]);
}

/* For both passes. */
KERNEL depthwise(uint32_t count, struct depthwise_arguments a, GLOBAL const uint32_t *sources,
                 GLOBAL const float *parameters, GLOBAL const float *from, GLOBAL float *to)
{
    if (THREAD >= count)
        return;
    const struct site site = site_of(THREAD, a.positions.value, a.channels);
    float sum = value_or(parameters, a.bias, site.channel, 0);
    FOR_EACH_STEP (tap, 0, a.taps, 1)
        sum += only_if(counts, seen_by(a, sources, from, site, tap) *
                                   parameters[a.weight + tap * a.channels + site.channel]);
    store_or_add(to + THREAD, sum, a.add);
}

/* A team for each of sums[chunk][tap][channel]. One chunk is the weight's gradient itself. */
KERNEL depthwise_sums(uint32_t count, struct depthwise_arguments a, GLOBAL const uint32_t *sources,
                      GLOBAL const float *x, GLOBAL const float *dy, GLOBAL float *sums)
{
    JOIN_TEAM(team, count);
    const struct site ours = site_of(team.index, a.taps, a.channels);
    float sum = 0;
    FOR_EACH_STEP (row, ours.image * MEMBERS + team.member, a.rows, a.chunks * MEMBERS) {
        const uint32_t image = quotient(row, a.positions);
        const struct site site = {image, row - image * a.positions.value, ours.channel};
        sum += only_if(counts, seen_by(a, sources, x, site, ours.position) *
                                   dy[row * a.channels + site.channel]);
    }
    sum = team_sum(team, sum);
    if (team.member == 0)
        sums[(a.chunks > 1 ? 0 : a.weight) + team.index] = sum;
}
