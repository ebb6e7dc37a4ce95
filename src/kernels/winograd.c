/* The transforms of Winograd's convolutions (Lavin and Gray, 2016). Each is a small matrix applied
 * to the columns, then to the rows. The polynomials are taken at 0 if the patch's side is even, at
 * some pairs of opposite points, and at infinity. */
#include "kernels/vector.h"

enum { MAX_PAIRS = (MAX_PATCH - 1) / 2 };

struct pair {
    float point;
    float others[MAX_PAIRS]; /* The polynomial in x * x that is zero at the other pairs. */
};

#define BESIDE_ONE(a, b)  \
    {                     \
        a,                \
        {                 \
            -(b) * (b), 1 \
        }                 \
    }
#define BESIDE_TWO(a, b, c)                                  \
    {                                                        \
        a,                                                   \
        {                                                    \
            (b) * (b) * (c) * (c), -(b) * (b) - (c) * (c), 1 \
        }                                                    \
    }
#define TWO_PAIRS(a, b)                    \
    {                                      \
        BESIDE_ONE(a, b), BESIDE_ONE(b, a) \
    }
#define THREE_PAIRS(a, b, c)                                          \
    {                                                                 \
        BESIDE_TWO(a, b, c), BESIDE_TWO(b, a, c), BESIDE_TWO(c, a, b) \
    }

/* Near the points that round best. They multiply a product's error by 5, 10 and 20. */
static const struct pair pairs_of[][MAX_PAIRS] = {
    [6] = TWO_PAIRS(0.625F, 1.5F),
    [7] = THREE_PAIRS(0.28125F, 0.84375F, 1.75F),
    [8] = THREE_PAIRS(0.5F, 1.0F, 2.0F),
};

/* All of it is known when a transform is compiled. */
struct line {
    size_t patch, length; /* The latter is that of a filter or a tile. */
    bool is_filter;
};

#define PAIRS(line) (((line).patch - 1) / 2)
#define HAS_ZERO(line) ((line).patch % 2 == 0)
#define FOR_EACH(i, count) \
    UNROLL                 \
    for (size_t i = 0; (i) < (count); (i)++)

#define NOTHING splat(-0.0F) /* The compiler may drop its addition, as it may not that of 0. */

INLINE float power(float x, size_t exponent)
{
    return __builtin_powif(x, (int)exponent);
}

/* Interpolation divides by a point's distances to the others. The filters take that upon them. */
INLINE float over_pair(struct line line, struct pair pair)
{
    float product = 0;
    FOR_EACH (k, MAX_PAIRS)
        product += 2 * pair.others[k] * power(pair.point, 2 * (k + HAS_ZERO(line)));
    return line.is_filter ? 1 / product : 1;
}

INLINE float over_zero(struct line line)
{
    const struct pair pair = pairs_of[line.patch][0];
    return line.is_filter ? -1 / (pair.others[0] * power(pair.point, 2)) : 1;
}

/* From a polynomial's coefficients to its values. */
INLINE void evaluate(vector *out, const vector *in, struct line line)
{
    out[0] = over_zero(line) * in[0];
    FOR_EACH (i, PAIRS(line)) {
        const struct pair pair = pairs_of[line.patch][i];
        vector parts[] = {NOTHING, NOTHING}; /* The even and the odd. */
        FOR_EACH (k, line.length)
            parts[k % 2] += power(pair.point, k - k % 2) * in[k];
        const float over = over_pair(line, pair);
        out[HAS_ZERO(line) + 2 * i] = over * parts[0] + over * pair.point * parts[1];
        out[HAS_ZERO(line) + 2 * i + 1] = over * parts[0] - over * pair.point * parts[1];
    }
    out[line.patch - 1] = in[line.length - 1];
}

INLINE void evaluate_adjoint(vector *out, const vector *in, struct line line)
{
    FOR_EACH (k, line.length)
        out[k] = k == 0 && HAS_ZERO(line) ? over_zero(line) * in[0]
                 : k == line.length - 1   ? in[line.patch - 1]
                                          : NOTHING;
    FOR_EACH (i, PAIRS(line)) {
        const struct pair pair = pairs_of[line.patch][i];
        const vector *both = in + HAS_ZERO(line) + 2 * i,
                     parts[] = {both[0] + both[1], both[0] - both[1]};
        FOR_EACH (k, line.length)
            out[k] += over_pair(line, pair) * power(pair.point, k) * parts[k % 2];
    }
}

/* Every other value, weighed by the polynomial of the other pairs. */
INLINE vector weigh(const vector *in, struct pair pair, struct line line)
{
    vector sum = in[2 * (PAIRS(line) - 1)];
    FOR_EACH (k, PAIRS(line) - 1)
        sum += pair.others[k] * in[2 * k];
    return sum;
}

INLINE void weigh_adjoint(vector *out, vector sum, struct pair pair, struct line line)
{
    FOR_EACH (k, PAIRS(line))
        out[2 * k] += pair.others[k] * sum;
}

INLINE float odd_factor(struct pair pair, struct line line)
{
    return HAS_ZERO(line) ? pair.point : 1 / pair.point;
}

/* Each point gets the inputs, weighed by the polynomial that is zero at all the others. */
INLINE void interpolate_adjoint(vector *out, const vector *in, struct line line)
{
    const size_t zero = HAS_ZERO(line);
    const struct pair first = pairs_of[line.patch][0];
    FOR_EACH (end, zero + 1)
        out[end == zero ? line.patch - 1 : 0] =
            weigh(in + end + 2, first, line) - power(first.point, 2) * weigh(in + end, first, line);
    FOR_EACH (i, PAIRS(line)) {
        const struct pair pair = pairs_of[line.patch][i];
        const vector even = weigh(in + 2 * zero, pair, line), odd = weigh(in + 1, pair, line);
        out[zero + 2 * i] = even + odd_factor(pair, line) * odd;
        out[zero + 2 * i + 1] = even - odd_factor(pair, line) * odd;
    }
}

INLINE void interpolate(vector *out, const vector *in, struct line line)
{
    const size_t zero = HAS_ZERO(line);
    FOR_EACH (k, line.patch)
        out[k] = NOTHING;
    FOR_EACH (i, PAIRS(line)) {
        const struct pair pair = pairs_of[line.patch][i];
        const vector *both = in + zero + 2 * i;
        vector sums[] = {NOTHING, NOTHING, NOTHING, NOTHING}; /* By where they begin. */
        FOR_EACH (end, (i == 0) * (zero + 1)) {
            sums[end + 2] += in[end == zero ? line.patch - 1 : 0];
            sums[end] -= power(pair.point, 2) * in[end == zero ? line.patch - 1 : 0];
        }
        sums[2 * zero] += both[0] + both[1];
        sums[1] += odd_factor(pair, line) * (both[0] - both[1]);
        FOR_EACH (k, 3 + zero)
            if (i == 0 || k == 1 || k == 2 * zero)
                weigh_adjoint(out + k, sums[k], pair, line);
    }
}

struct transform {
    void (*function)(vector *out, const vector *in, struct line line);
    struct line line;
    size_t from_side, to_side;
    bool adds, is_output;
};

INLINE void transform_at(struct transform t, float *const *to, const float *const *from, size_t at,
                         vector bias)
{
    vector halfway[MAX_PATCH][MAX_PATCH], in[MAX_PATCH], out[MAX_PATCH];
    FOR_EACH (column, t.from_side) {
        FOR_EACH (row, t.from_side)
            in[row] = load(from[row * t.from_side + column] + at);
        t.function(halfway[column], in, t.line);
    }
    FOR_EACH (row, t.to_side) {
        FOR_EACH (column, t.from_side)
            in[column] = halfway[column][row];
        t.function(out, in, t.line);
        FOR_EACH (column, t.to_side)
            store_or_add(to[row * t.to_side + column] + at, out[column] + bias, t.adds);
    }
}

INLINE void transform(struct transform t, float *const *to, const float *const *from,
                      struct slab_part slab)
{
    for (size_t at = 0; at < slab.rows * BLOCK; at += LANES) {
        if (at % BLOCK < slab.lanes)
            transform_at(t, to, from, at, t.is_output ? load(slab.bias + at % BLOCK) : NOTHING);
        else if (t.is_output)
            for (size_t i = 0; i < t.to_side * t.to_side; i++)
                store(to[i] + at, splat(0));
    }
}

#define DEFINE(name, ...)                                                               \
    static void name(float *const *to, const float *const *from, struct slab_part slab) \
    {                                                                                   \
        transform((struct transform){__VA_ARGS__}, to, from, slab);                     \
    }

#define DEFINE_FILTER(side, patch, tile)                                                         \
    DEFINE(weight_##side##_##patch, evaluate, {patch, side, true}, side, patch)                  \
    DEFINE(weight_gradient_##side##_##patch, evaluate_adjoint, {patch, side, true}, patch, side) \
    DEFINE(output_##side##_##patch, evaluate_adjoint, {patch, tile}, patch, tile,                \
           .is_output = true)                                                                    \
    DEFINE(output_gradient_##side##_##patch, evaluate, {patch, tile}, tile, patch)

#define DEFINE_PATCH(patch)                                                          \
    DEFINE(input_##patch, interpolate_adjoint, {patch}, patch, patch)                \
    DEFINE(input_gradient_##patch, interpolate, {patch}, patch, patch, .adds = true) \
    DEFINE_FILTER(5, patch, (patch)-4)

DEFINE_PATCH(6)
DEFINE_PATCH(7)
DEFINE_PATCH(8)
DEFINE_FILTER(3, 6, 4)
DEFINE_FILTER(3, 7, 5)

#define SHAPE(side, patch)                                              \
    {                                                                   \
        input_##patch, input_gradient_##patch, weight_##side##_##patch, \
            weight_gradient_##side##_##patch, output_##side##_##patch,  \
            output_gradient_##side##_##patch                            \
    }

const struct winograd_kernels EXPORTED(winograd) = {{SHAPE(3, 6), SHAPE(3, 7)},
                                                    {SHAPE(5, 6), SHAPE(5, 7), SHAPE(5, 8)}};
