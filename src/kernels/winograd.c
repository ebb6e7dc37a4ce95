/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5) (Lavin and Gray, 2016). Each is a small
 * matrix applied to the columns, then to the rows. The polynomials are taken at 0, A, -A, B, -B and
 * infinity. */
#include "kernels/vector.h"

/* The usual 1 and 2 save a few multiplications but round several times worse, which flips ReLUs. */
#define A 0.625F
#define B 1.5F
#define A2 (A * A)
#define B2 (B * B)

/* One over the product of a point's distances to the others. */
#define OVER_0 (1 / (A2 * B2))
#define OVER_A (1 / (2 * A2 * (A2 - B2)))
#define OVER_B (1 / (2 * B2 * (B2 - A2)))

typedef void line_function(vector *out, const vector *in);

INLINE void input_line(vector *out, const vector *in)
{
    vector even_a = in[4] - B2 * in[2], odd_a = in[3] - B2 * in[1];
    vector even_b = in[4] - A2 * in[2], odd_b = in[3] - A2 * in[1];
    out[0] = even_b - B2 * (in[2] - A2 * in[0]);
    out[1] = even_a + A * odd_a;
    out[2] = even_a - A * odd_a;
    out[3] = even_b + B * odd_b;
    out[4] = even_b - B * odd_b;
    out[5] = in[5] - A2 * in[3] - B2 * odd_b;
}

INLINE void input_gradient_line(vector *out, const vector *in)
{
    vector even_a = in[1] + in[2], odd_a = A * (in[1] - in[2]);
    vector even_b = in[3] + in[4] + in[0], odd_b = B * (in[3] - in[4]) - B2 * in[5];
    out[0] = A2 * B2 * in[0];
    out[1] = -B2 * odd_a - A2 * odd_b;
    out[2] = -B2 * (even_a + in[0]) - A2 * even_b;
    out[3] = odd_a + odd_b - A2 * in[5];
    out[4] = even_a + even_b;
    out[5] = in[5];
}

INLINE void weight_3_line(vector *out, const vector *in)
{
    vector even_a = OVER_A * (in[0] + A2 * in[2]), even_b = OVER_B * (in[0] + B2 * in[2]);
    out[0] = OVER_0 * in[0];
    out[1] = even_a + OVER_A * A * in[1];
    out[2] = even_a - OVER_A * A * in[1];
    out[3] = even_b + OVER_B * B * in[1];
    out[4] = even_b - OVER_B * B * in[1];
    out[5] = in[2];
}

INLINE void weight_gradient_3_line(vector *out, const vector *in)
{
    vector even_a = OVER_A * (in[1] + in[2]), even_b = OVER_B * (in[3] + in[4]);
    out[0] = OVER_0 * in[0] + even_a + even_b;
    out[1] = OVER_A * A * (in[1] - in[2]) + OVER_B * B * (in[3] - in[4]);
    out[2] = in[5] + A2 * even_a + B2 * even_b;
}

INLINE void output_3_line(vector *out, const vector *in)
{
    vector even_a = in[1] + in[2], odd_a = in[1] - in[2];
    vector even_b = in[3] + in[4], odd_b = in[3] - in[4];
    out[0] = in[0] + even_a + even_b;
    out[1] = A * odd_a + B * odd_b;
    out[2] = A2 * even_a + B2 * even_b;
    out[3] = in[5] + A2 * A * odd_a + B2 * B * odd_b;
}

INLINE void output_gradient_3_line(vector *out, const vector *in)
{
    vector even_a = in[0] + A2 * in[2], odd_a = in[1] + A2 * in[3];
    vector even_b = in[0] + B2 * in[2], odd_b = in[1] + B2 * in[3];
    out[0] = in[0];
    out[1] = even_a + A * odd_a;
    out[2] = even_a - A * odd_a;
    out[3] = even_b + B * odd_b;
    out[4] = even_b - B * odd_b;
    out[5] = in[3];
}

INLINE void weight_5_line(vector *out, const vector *in)
{
    vector even_a = OVER_A * (in[0] + A2 * (in[2] + A2 * in[4])), odd_a = in[1] + A2 * in[3];
    vector even_b = OVER_B * (in[0] + B2 * (in[2] + B2 * in[4])), odd_b = in[1] + B2 * in[3];
    out[0] = OVER_0 * in[0];
    out[1] = even_a + OVER_A * A * odd_a;
    out[2] = even_a - OVER_A * A * odd_a;
    out[3] = even_b + OVER_B * B * odd_b;
    out[4] = even_b - OVER_B * B * odd_b;
    out[5] = in[4];
}

INLINE void weight_gradient_5_line(vector *out, const vector *in)
{
    vector even_a = OVER_A * (in[1] + in[2]), odd_a = OVER_A * A * (in[1] - in[2]);
    vector even_b = OVER_B * (in[3] + in[4]), odd_b = OVER_B * B * (in[3] - in[4]);
    out[0] = OVER_0 * in[0] + even_a + even_b;
    out[1] = odd_a + odd_b;
    out[2] = A2 * even_a + B2 * even_b;
    out[3] = A2 * odd_a + B2 * odd_b;
    out[4] = in[5] + A2 * A2 * even_a + B2 * B2 * even_b;
}

INLINE void output_5_line(vector *out, const vector *in)
{
    out[0] = in[0] + (in[1] + in[2]) + (in[3] + in[4]);
    out[1] = in[5] + A * (in[1] - in[2]) + B * (in[3] - in[4]);
}

INLINE void output_gradient_5_line(vector *out, const vector *in)
{
    out[0] = in[0];
    out[1] = in[0] + A * in[1];
    out[2] = in[0] - A * in[1];
    out[3] = in[0] + B * in[1];
    out[4] = in[0] - B * in[1];
    out[5] = in[1];
}

INLINE void transform(float *const *to, size_t to_side, const float *const *from, size_t from_side,
                      size_t count, line_function *line, const float *bias, bool add)
{
    for (size_t at = 0; at < count; at += LANES) {
        vector halfway[6][6], in[6], out[6];
        UNROLL
        for (size_t column = 0; column < from_side; column++) {
            UNROLL
            for (size_t row = 0; row < from_side; row++)
                in[row] = load(from[row * from_side + column] + at);
            line(halfway[column], in);
        }
        UNROLL
        for (size_t row = 0; row < to_side; row++) {
            UNROLL
            for (size_t column = 0; column < from_side; column++)
                in[column] = halfway[column][row];
            line(out, in);
            UNROLL
            for (size_t column = 0; column < to_side; column++)
                store_or_add(to[row * to_side + column] + at,
                             bias ? out[column] + load(bias + at % BLOCK) : out[column], add);
        }
    }
}

#define DEFINE_TRANSFORM(name, from_side, to_side, add)                         \
    static void name(float *const *to, const float *const *from, size_t count)  \
    {                                                                           \
        transform(to, to_side, from, from_side, count, name##_line, NULL, add); \
    }

DEFINE_TRANSFORM(input, 6, 6, false)
DEFINE_TRANSFORM(input_gradient, 6, 6, true)

#define DEFINE_FILTER(side)                                                                  \
    DEFINE_TRANSFORM(weight_##side, side, 6, false)                                          \
    DEFINE_TRANSFORM(weight_gradient_##side, 6, side, false)                                 \
    DEFINE_TRANSFORM(output_gradient_##side, 7 - (side), 6, false)                           \
    static void output_##side(float *const *to, const float *const *from, const float *bias, \
                              size_t count)                                                  \
    {                                                                                        \
        if (bias)                                                                            \
            transform(to, 7 - (side), from, 6, count, output_##side##_line, bias, false);    \
        else                                                                                 \
            transform(to, 7 - (side), from, 6, count, output_##side##_line, NULL, false);    \
    }

DEFINE_FILTER(3)
DEFINE_FILTER(5)

const struct winograd_kernels EXPORTED(winograd) = {
    input,
    input_gradient,
    {weight_3, weight_gradient_3, output_3, output_gradient_3},
    {weight_5, weight_gradient_5, output_5, output_gradient_5},
};
