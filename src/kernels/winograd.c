/* The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity
 * (Lavin and Gray, 2016). Each is a small matrix applied to the columns, then to the rows. */
#include "kernels/vector.h"

typedef void line_function(vector *out, const vector *in);

INLINE void input_line(vector *out, const vector *in)
{
    vector even_1 = in[4] - 4 * in[2], odd_1 = in[3] - 4 * in[1];
    vector even_2 = in[4] - in[2], odd_2 = in[3] - in[1];
    out[0] = 4 * (in[0] - in[2]) + even_2;
    out[1] = even_1 + odd_1;
    out[2] = even_1 - odd_1;
    out[3] = even_2 + 2 * odd_2;
    out[4] = even_2 - 2 * odd_2;
    out[5] = in[5] - in[3] - 4 * odd_2;
}

INLINE void input_gradient_line(vector *out, const vector *in)
{
    vector even_1 = in[1] + in[2], odd_1 = in[1] - in[2];
    vector even_2 = in[3] + in[4] + in[0], odd_2 = in[3] - in[4] - 2 * in[5];
    out[0] = 4 * in[0];
    out[1] = -4 * odd_1 - 2 * odd_2;
    out[2] = -4 * (even_1 + in[0]) - even_2;
    out[3] = odd_1 - in[5] + 2 * odd_2;
    out[4] = even_1 + even_2;
    out[5] = in[5];
}

INLINE void weight_line(vector *out, const vector *in)
{
    vector even_1 = (in[0] + in[2]) * (-1.0F / 6);
    vector even_2 = in[0] * (1.0F / 24) + in[2] * (1.0F / 6);
    out[0] = in[0] * 0.25F;
    out[1] = even_1 - in[1] * (1.0F / 6);
    out[2] = even_1 + in[1] * (1.0F / 6);
    out[3] = even_2 + in[1] * (1.0F / 12);
    out[4] = even_2 - in[1] * (1.0F / 12);
    out[5] = in[2];
}

INLINE void weight_gradient_line(vector *out, const vector *in)
{
    vector even_1 = (in[1] + in[2]) * (-1.0F / 6), even_2 = in[3] + in[4];
    out[0] = in[0] * 0.25F + even_1 + even_2 * (1.0F / 24);
    out[1] = (in[2] - in[1]) * (1.0F / 6) + (in[3] - in[4]) * (1.0F / 12);
    out[2] = even_1 + even_2 * (1.0F / 6) + in[5];
}

INLINE void output_line(vector *out, const vector *in)
{
    vector even_1 = in[1] + in[2], odd_1 = in[1] - in[2];
    vector even_2 = in[3] + in[4], odd_2 = in[3] - in[4];
    out[0] = in[0] + even_1 + even_2;
    out[1] = odd_1 + 2 * odd_2;
    out[2] = even_1 + 4 * even_2;
    out[3] = odd_1 + 8 * odd_2 + in[5];
}

INLINE void output_gradient_line(vector *out, const vector *in)
{
    vector even_1 = in[0] + in[2], odd_1 = in[1] + in[3];
    vector even_2 = in[0] + 4 * in[2], odd_2 = in[1] + 4 * in[3];
    out[0] = in[0];
    out[1] = even_1 + odd_1;
    out[2] = even_1 - odd_1;
    out[3] = even_2 + 2 * odd_2;
    out[4] = even_2 - 2 * odd_2;
    out[5] = in[3];
}

INLINE void transform(float *const *to, size_t to_side, const float *const *from, size_t from_side,
                      size_t count, line_function *line, bool add)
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
                store_or_add(to[row * to_side + column] + at, out[column], add);
        }
    }
}

#define DEFINE_TRANSFORM(name, from_side, to_side, add)                        \
    static void name(float *const *to, const float *const *from, size_t count) \
    {                                                                          \
        transform(to, to_side, from, from_side, count, name##_line, add);      \
    }

DEFINE_TRANSFORM(input, 6, 6, false)
DEFINE_TRANSFORM(input_gradient, 6, 6, true)
DEFINE_TRANSFORM(weight, 3, 6, false)
DEFINE_TRANSFORM(weight_gradient, 6, 3, false)
DEFINE_TRANSFORM(output, 6, 4, false)
DEFINE_TRANSFORM(output_gradient, 4, 6, false)

const struct winograd_kernels EXPORTED(winograd) = {
    .input = input,
    .input_gradient = input_gradient,
    .weight = weight,
    .weight_gradient = weight_gradient,
    .output = output,
    .output_gradient = output_gradient,
};
