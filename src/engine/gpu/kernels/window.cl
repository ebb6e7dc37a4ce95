/* Kernels that follow links. There is a thread for each value that they make: going forward it
 * walks the links of its output, and going backward those of its input. */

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
    for (uint32_t k = starts[(site).position]; k < starts[(site).position + 1]; k++)

/* Gradients start as whatever was there before, NaN included, so this reads only to add. */
FUNCTION void store_or_add(GLOBAL float *to, float value, int32_t add)
{
    *to = add ? *to + value : value;
}

KERNEL combine(uint32_t count, struct combine_arguments a, GLOBAL const uint32_t *starts,
               GLOBAL const struct weighted_link *links, GLOBAL const float *from, GLOBAL float *to)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site site = site_of(i, a.targets, a.inner);
    float sum = 0;
    FOR_EACH_LINK_OF (site)
        sum += links[k].weight *
               from[a.from + index_at(site, a.is_backward ? links[k].output : links[k].input,
                                      a.sources, a.inner)];
    if (!a.is_partial || starts[site.position] < starts[site.position + 1])
        store_or_add(to + a.to + i, sum, a.add);
}

/* patches[image][position][tap][channel], which a matrix product turns into a convolution. */
KERNEL unfold(uint32_t count, struct window_arguments a, GLOBAL const uint32_t *starts,
              GLOBAL const struct tap_link *links, GLOBAL const float *x, GLOBAL float *patches)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site y = site_of(i, a.outputs, a.channels);
    const uint32_t end = starts[y.position + 1];
    patches += (i - y.channel) * a.taps + y.channel;
    for (uint32_t tap = 0, k = starts[y.position]; tap < a.taps; tap++)
        patches[tap * a.channels] = k < end && links[k].tap == tap
                                        ? x[index_at(y, links[k++].input, a.inputs, a.channels)]
                                        : 0;
}

KERNEL fold(uint32_t count, struct window_arguments a, GLOBAL const uint32_t *starts,
            GLOBAL const struct tap_link *links, GLOBAL const float *patches, GLOBAL float *dx)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site x = site_of(i, a.inputs, a.channels);
    float sum = 0;
    FOR_EACH_LINK_OF (x)
        sum += patches[index_at(x, links[k].output * a.taps + links[k].tap, a.outputs * a.taps,
                                a.channels)];
    store_or_add(dx + i, sum, a.add);
}

/* A NaN wins. */
KERNEL max_pool(uint32_t count, struct window_arguments a, GLOBAL const uint32_t *starts,
                GLOBAL const struct tap_link *links, GLOBAL const float *x, GLOBAL float *y,
                GLOBAL uint8_t *choices)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site site = site_of(i, a.outputs, a.channels);
    float largest = a.least;
    uint32_t choice = 255; /* No tap has this number. */
    FOR_EACH_LINK_OF (site) {
        const float value = x[index_at(site, links[k].input, a.inputs, a.channels)];
        if (value > largest || isnan(value)) {
            largest = value;
            choice = links[k].tap;
        }
    }
    y[i] = largest;
    choices[i] = (uint8_t)choice;
}

KERNEL max_pool_backward(uint32_t count, struct window_arguments a, GLOBAL const uint32_t *starts,
                         GLOBAL const struct tap_link *links, GLOBAL const float *dy,
                         GLOBAL const uint8_t *choices, GLOBAL float *dx)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site x = site_of(i, a.inputs, a.channels);
    float sum = 0;
    FOR_EACH_LINK_OF (x) {
        const uint32_t at = index_at(x, links[k].output, a.outputs, a.channels);
        sum += choices[at] == links[k].tap ? dy[at] : 0;
    }
    store_or_add(dx + i, sum, a.add);
}

/* For both passes. */
KERNEL depthwise(uint32_t count, struct window_arguments a, GLOBAL const uint32_t *starts,
                 GLOBAL const struct tap_link *links, GLOBAL const float *parameters,
                 GLOBAL const float *from, GLOBAL float *to)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site site = site_of(i, a.is_backward ? a.inputs : a.outputs, a.channels);
    float sum = 0;
    FOR_EACH_LINK_OF (site)
        sum += from[a.is_backward ? index_at(site, links[k].output, a.outputs, a.channels)
                                  : index_at(site, links[k].input, a.inputs, a.channels)] *
               parameters[a.weight + links[k].tap * a.channels + site.channel];
    store_or_add(to + i, sum, a.is_backward && a.add);
}

/* A thread for each of sums[chunk][tap][channel]. The links are grouped by tap. */
KERNEL depthwise_weight_sums(uint32_t count, struct window_arguments a,
                             GLOBAL const uint32_t *starts, GLOBAL const struct tap_link *links,
                             GLOBAL const float *x, GLOBAL const float *dy, GLOBAL float *sums)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    struct site site = site_of(i, a.taps, a.channels);
    const uint32_t first = starts[site.position], length = starts[site.position + 1] - first;
    float sum = 0;
    for (uint32_t row = site.image; row < a.images * length; row += a.chunks) {
        const struct tap_link link = links[first + row % length];
        site.image = row / length;
        sum += x[index_at(site, link.input, a.inputs, a.channels)] *
               dy[index_at(site, link.output, a.outputs, a.channels)];
    }
    sums[i] = sum;
}
