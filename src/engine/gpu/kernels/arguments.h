/* What the host tells the kernels. Both sides compile this, so it has only types of fixed size.
 * A `weight`, `bias` or `first` is an offset in an array that is laid out like the parameters. */
#ifndef FEDAVG_ARGUMENTS_H
#define FEDAVG_ARGUMENTS_H

/* What the host has chosen for one image of a batch. */
struct pick {
    uint64_t random; /* In the first: the state of the step's stream, once all crops are drawn. */
    uint64_t offset; /* Of its record among the pixels. */
    int32_t floats;
    int32_t top, left, mirrored;
};

#define ABSENT 0xffffffffU /* The offset of a tensor that a node lacks. */

enum { GROUP_THREADS = 256 }; /* A group runs together, and holds whole teams. */

struct __attribute__((aligned(8))) pair {
    float first, second;
};

/* For a quick division of numbers below 2^31, by Granlund and Montgomery's method. */
struct divisor {
    uint32_t value, magic, shift;
};

/* The numbers that change at each step. They are in an array on the device. */
enum rate { RATE, MINUS_RATE, ADAM_RATE, ADAM_SHRINK, ADAM_CORRECTION, GRADIENT_SHARE, RATES };

struct image_arguments {
    int32_t channels, height, width;
};

/* The two kinds of struct link. */
struct tap_link {
    uint32_t tap, input, output;
};

struct weighted_link {
    float weight;
    uint32_t input, output;
};

struct combine_arguments {
    uint32_t inner;
    uint32_t from, to; /* Offsets. */
    uint32_t sources, targets;
    int32_t is_backward, add;
    int32_t is_partial; /* A target without links is left as it is. */
};

struct pool_arguments {
    uint32_t inputs, outputs, channels;
    float least; /* A maximum's starting value: 0 makes it a ReLU too. */
    int32_t add;
};

/* Each of `positions` reads, by each tap, one of `sources`. */
struct depthwise_arguments {
    struct divisor positions;
    uint32_t sources, taps, channels;
    uint32_t weight, bias;
    int32_t add;
    uint32_t rows, chunks; /* For a sum over the batch. */
};

struct curve_arguments {
    int32_t function;
    float alpha, beta;
};

struct column_arguments {
    uint32_t rows, columns;
    uint32_t from, to; /* Offsets. */
    int32_t squared, add;
    uint32_t bias, biases; /* If there are parameters, so many of them are added in turn. */
};

/* Statistics are taken for each set of rows and each group of channels. */
struct norm_arguments {
    uint32_t sets, rows, chunks, channels;
    struct divisor width;
    uint32_t weight, bias, running_mean, running_variance;
    struct curve_arguments curve;
    int32_t add, add_to_side;
    int32_t is_measured; /* Else the statistics are the running ones, or there are none. */
    float epsilon, momentum, scale, shift;
};

struct map_arguments {
    uint32_t positions, channels;
    struct curve_arguments curve;
    uint32_t weight;
    int32_t add, add_to_side;
};

struct dropout_arguments {
    uint64_t skipped; /* Draws that earlier layers have made. */
    uint32_t images, positions, channels, block;
    uint32_t threshold;
    float kept;
    int32_t per_position, per_channel, add;
};

struct update_arguments {
    uint32_t first;
    float factor; /* Multiplies the rate. */
    float decay, momentum;
    int32_t nesterov;
    float first_gain, second_gain, second_beta, epsilon; /* Adam's; a gain is 1 - beta. */
};

struct scheme_arguments {
    uint32_t first;
    uint32_t live; /* The rest are dead taps. */
    int32_t rate;  /* Which of them. */
    float mu;
};

struct muon_arguments {
    uint32_t first, side;
    float of_identity, of_matrix, of_square;
    float norm, epsilon, gain;
    int32_t only_shrinks;
};

enum { TILE_ROWS = 128, TILE_COLUMNS = 64, TILE_DEPTH = 32 };

/* As struct operand: `lines` of `taps` pieces, each `width` long. */
struct factor_layout {
    uint32_t first, lines, taps, tap_stride, sources;
    struct divisor width, positions;
};

struct product_arguments {
    uint32_t rows, columns, depth, part_depth;
    struct factor_layout a, b;
    uint32_t to, bias;
    int32_t add;
};

#endif
