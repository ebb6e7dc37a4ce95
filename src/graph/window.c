#include "graph/window.h"

#include <assert.h>
#include <math.h>

/* A window's way along the rows, or the columns. */
struct way {
    ptrdiff_t inputs, outputs, kernel, stride, dilation, padding;
};

static const struct reach outside = {-1};

static struct way way_of(const struct node *node, size_t axis)
{
    const struct shape x = node->sources[0]->shape, y = node->unpooled;
    const struct window *window = &node->window;
    return (struct way){(ptrdiff_t)(axis == DOWN ? x.height : x.width),
                        (ptrdiff_t)(axis == DOWN ? y.height : y.width),
                        (ptrdiff_t)window->kernel[axis],
                        (ptrdiff_t)window->stride[axis],
                        (ptrdiff_t)window->dilation[axis],
                        window->padding[axis]};
}

struct square window_as_square(const struct node *node)
{
    const struct way first = way_of(node, DOWN);
    for (size_t axis = 0; axis < AXES; axis++) {
        const struct way way = way_of(node, axis);
        const ptrdiff_t room = way.inputs + 2 * way.padding - way.kernel;
        if (node->window.transposed || node->window.adaptive || way.dilation > 1 ||
            way.kernel != first.kernel || way.stride != first.stride ||
            way.padding != first.padding || way.padding < 0 || room < 0 ||
            way.outputs != room / way.stride + 1)
            return (struct square){0};
    }
    return (struct square){(size_t)first.kernel, (size_t)first.stride, (size_t)first.padding};
}

static ptrdiff_t adaptive_start(struct way way, ptrdiff_t output)
{
    return output * way.inputs / way.outputs;
}

static ptrdiff_t adaptive_taps(struct way way, ptrdiff_t output)
{
    return ((output + 1) * way.inputs + way.outputs - 1) / way.outputs -
           adaptive_start(way, output);
}

size_t window_taps(const struct node *node, size_t axis)
{
    const struct way way = way_of(node, axis);
    assert(way.outputs > 0);
    if (node->op == OP_UPSAMPLE)
        return node->window.mode >= UPSAMPLE_BILINEAR ? 2 : 1;
    if (!node->window.adaptive)
        return (size_t)way.kernel;
    /* The remainders of the windows' starts are the multiples of this common divisor. */
    ptrdiff_t divisor = way.inputs;
    for (ptrdiff_t other = way.outputs, next; other > 0; divisor = other, other = next)
        next = divisor % other;
    return divide_up((size_t)(way.inputs + way.outputs - divisor), (size_t)way.outputs);
}

static ptrdiff_t within(ptrdiff_t value, ptrdiff_t least, ptrdiff_t most)
{
    return value < least ? least : value > most ? most : value;
}

/* Which neighbour is the nearest is decided in single precision, as PyTorch does. */
static struct reach upsampled(struct way way, enum mode mode, double step, ptrdiff_t output,
                              ptrdiff_t tap)
{
    const double at = (double)output, last = (double)way.inputs - 1;
    step = step > 0 ? step : (double)way.inputs / (double)way.outputs;
    if (mode < UPSAMPLE_BILINEAR) {
        const float centre = (float)at + (mode == UPSAMPLE_NEAREST ? 0 : 0.5F);
        return (struct reach){(ptrdiff_t)fmin(centre * (float)step, last), 1};
    }
    const double source = mode == UPSAMPLE_BILINEAR ? fmin(fmax((at + 0.5) * step - 0.5, 0), last)
                                                    : at * last / fmax((double)way.outputs - 1, 1),
                 past = source - floor(source);
    return tap == 1 && past == 0 ? outside
                                 : (struct reach){(ptrdiff_t)source + tap, tap ? past : 1 - past};
}

static ptrdiff_t padded(ptrdiff_t input, ptrdiff_t inputs, enum mode mode)
{
    const ptrdiff_t period = mode == PAD_REFLECT && inputs > 1 ? 2 * inputs - 2 : inputs,
                    phase = (input % period + period) % period;
    if (mode == PAD_REFLECT || mode == PAD_CIRCULAR)
        return phase < inputs ? phase : period - phase;
    return mode == PAD_REPLICATE ? within(input, 0, inputs - 1) : input;
}

static struct reach reach_along(const struct node *node, size_t axis, ptrdiff_t output,
                                ptrdiff_t tap)
{
    const struct window *window = &node->window;
    const struct way way = way_of(node, axis);
    if (node->op == OP_UPSAMPLE)
        return upsampled(way, window->mode, window->step[axis], output, tap);
    if (window->adaptive) {
        const ptrdiff_t taps = adaptive_taps(way, output);
        return tap < taps ? (struct reach){adaptive_start(way, output) + tap, 1 / (double)taps}
                          : outside;
    }
    const ptrdiff_t start = output * way.stride - way.padding;
    ptrdiff_t input = start + tap * way.dilation;
    if (window->transposed) {
        const ptrdiff_t spread = output + way.padding - tap * way.dilation;
        input = spread % way.stride == 0 ? spread / way.stride : -1;
    }
    if (node->op == OP_PAD)
        input = padded(input, way.inputs, window->mode);
    if (input < 0 || input >= way.inputs)
        return outside;
    const ptrdiff_t margin = window->counts_padding && way.padding > 0 ? way.padding : 0,
                    counted = within(start + way.kernel, -margin, way.inputs + margin) -
                              within(start, -margin, way.inputs + margin);
    return (struct reach){input, node->op == OP_AVERAGE_POOL ? 1 / (double)counted : 1};
}

struct reach window_reach(const struct node *node, size_t position, size_t tap)
{
    const size_t width = node->unpooled.width, taps = window_taps(node, ACROSS);
    assert(taps > 0);
    const struct reach row = reach_along(node, DOWN, (ptrdiff_t)(position / width),
                                         (ptrdiff_t)(tap / taps)),
                       column = reach_along(node, ACROSS, (ptrdiff_t)(position % width),
                                            (ptrdiff_t)(tap % taps));
    if (row.input < 0 || column.input < 0)
        return outside;
    return (struct reach){row.input * (ptrdiff_t)node->sources[0]->shape.width + column.input,
                          row.weight * column.weight};
}

static bool is_dead_along(const struct node *node, size_t axis, size_t tap)
{
    for (ptrdiff_t output = 0; output < way_of(node, axis).outputs; output++)
        if (reach_along(node, axis, output, (ptrdiff_t)tap).input >= 0)
            return false;
    return true;
}

bool window_tap_is_dead(const struct node *node, size_t tap)
{
    const size_t taps = window_taps(node, ACROSS);
    assert(taps > 0);
    return is_dead_along(node, DOWN, tap / taps) || is_dead_along(node, ACROSS, tap % taps);
}

size_t reshape_source(const struct node *node, size_t element)
{
    const struct shape x = node->sources[0]->shape;
    const size_t lengths[] = {x.channels, x.height, x.width},
                 strides[] = {shape_positions(x), x.width, 1};
    size_t source = 0;
    for (size_t i = COUNT_OF(lengths); i-- > 0; element /= lengths[node->order[i]])
        source += element % lengths[node->order[i]] * strides[node->order[i]];
    return source;
}

size_t gather_source(const struct node *node, size_t channel, size_t *source)
{
    channel = node->channels ? node->channels[channel] : channel;
    for (*source = 0; channel >= node->sources[*source]->shape.channels; ++*source)
        channel -= node->sources[*source]->shape.channels;
    return channel;
}
