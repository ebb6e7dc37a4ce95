/* The engine's arithmetic: written once, compiled for each instruction set, chosen at run time.
 *
 * Every matrix is *blocked*: its columns are cut into blocks of BLOCK, and element (row, column)
 * is at data[column / BLOCK * stride + row * BLOCK + column % BLOCK]. One block's rows are thus a
 * contiguous *slab*. Pointers are aligned to a block, and a `count` of floats is a multiple of
 * BLOCK. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/random.h"
#include "kernels/activation.h"

#define BLOCK ((size_t)16)

/* Some rows of a blocked matrix. They are adjacent, or else at these offsets, which rise. */
struct submatrix {
    float *data;
    size_t rows, columns, stride;
    const size_t *offsets;
};

/* Its rows must be adjacent. */
static inline float *element_of(struct submatrix matrix, size_t row, size_t column)
{
    return matrix.data + column / BLOCK * matrix.stride + row * BLOCK + column % BLOCK;
}

struct term {
    const float *a, *b;
};

/* c[rows][columns] = bias + the sum over terms of a[rows][depth] * b[depth][columns].
 * The columns that pad the last block of b and bias must be zero. */
struct product {
    struct submatrix c; /* Its rows must be adjacent. */
    size_t depth, a_stride, b_stride;
    const struct term *terms;
    size_t term_count;
    const float *bias; /* [columns], or NULL. */
    size_t ahead; /* If not 0, the next product's b is this far past ours: fetch it meanwhile. */
    bool a_transposed; /* Each a is stored as [depth][rows]. */
    bool add;          /* Adds to c, and ignores the bias. */
};

struct matrix_kernels {
    size_t tile_columns; /* multiply() is fastest on multiples of this. */
    void (*multiply)(const struct product *product);
};

enum { PANEL_DEPTH = 128 };

/* c = bias + a * b, or c += a * b, of operands that were packed for it. */
struct packed_product {
    struct submatrix c;
    const float *a, *b;
    size_t depth;
    const float *bias; /* [columns], or NULL. */
    size_t ahead; /* If not 0, the next product's b is this far past ours: fetch it meanwhile. */
    bool add;
    struct submatrix next; /* What will be needed next, to be fetched meanwhile. May be empty. */
};

/* The rows of a and the columns of b are *lines*, of `depth` values each. Those from BLOCK * n on
 * start at size(BLOCK * n, depth), and a block's values from PANEL_DEPTH * n on start at
 * size(BLOCK, PANEL_DEPTH * n). So these pieces can be packed and used apart. */
struct packed_kernels {
    size_t (*size)(size_t lines, size_t depth); /* In floats. */
    void (*pack_rows)(float *to, const struct submatrix *from);
    void (*pack_columns)(float *to, const struct submatrix *from);
    void (*multiply)(const struct packed_product *product);
};

struct entry {
    uint32_t column;
    float value;
};

/* Row i is zero but for entries[starts[i]] up to entries[starts[i + 1]]. */
struct sparse_matrix {
    struct entry *entries;
    uint32_t *starts;
};

enum { SPARSE_BLOCKS = 4 };

/* c[rows][blocks * BLOCK] = (or +=) a * b, for up to SPARSE_BLOCKS blocks. */
struct sparse_product {
    struct sparse_matrix a;
    const float *b;
    float *c;
    size_t rows, blocks, b_stride, c_stride;
    bool add;
    const float *fetch[2]; /* Arrays of c's size to be fetched meanwhile, or NULL. */
};

struct sparse_kernels {
    void (*multiply)(const struct sparse_product *product);
};

/* One 2x2 pooling window over a convolution of x, a matrix with a column for each image. */
struct pooled_window {
    const float *x;
    const uint32_t *offsets; /* [taps][4 corners]: of x's rows, in floats. */
    float *y;                /* [images][channels]; going backward, its gradient. */
    uint8_t *choices;        /* Laid out like y, as maximum() below makes them. */
    size_t images, channels, taps, x_stride, y_stride;
    float floor;
};

struct pooled_kernels {
    /* Fills y and the choices from weights[taps][channels] and bias[channels], or NULL. */
    void (*forward)(const struct pooled_window *window, const float *weights, const float *bias);
    /* Adds to gradient[taps][channels]. */
    void (*backward)(const struct pooled_window *window, float *gradient);
};

struct layout_kernels {
    /* Writes the transpose of adjacent rows, in whole blocks both ways: it pads them with zeros. */
    void (*transpose)(float *to, size_t to_stride, struct submatrix from);
    /* to[row][BLOCK] = the BLOCK floats at from + offsets[row]. */
    void (*gather)(float *to, const float *from, const uint32_t *offsets, size_t rows);
    /* to[row][lane] = (or +=) from[row][lanes[lane]], or 0 where that is negative. */
    void (*pick)(float *to, const float *from, const int32_t *lanes, bool add, size_t rows);
};

/* What a transform takes of each slab. It may skip the other lanes, but makes outputs' zero. */
struct slab_part {
    size_t rows, lanes;
    const float *bias; /* [BLOCK], for outputs. */
};

/* Maps a square of slabs, element by element, to another square. Overwrites unless noted. */
typedef void transform_kernel(float *const *to, const float *const *from, struct slab_part part);

enum { MIN_PATCH = 6, MAX_PATCH = 8 };

/* Winograd's transforms for filters of side 3 and 5, by the side of a patch from MIN_PATCH on. Each
 * gradient is the adjoint of the transform it is named after. */
struct winograd_kernels {
    struct winograd_transforms {
        transform_kernel *input, *input_gradient;   /* A patch to points; the gradient adds. */
        transform_kernel *weight, *weight_gradient; /* A filter to points. */
        transform_kernel *output, *output_gradient; /* Points to a tile. */
    } of_3[MAX_PATCH - MIN_PATCH], of_5[MAX_PATCH - MIN_PATCH + 1];
};

enum { NO_CHOICE = 255 };

struct window_kernels {
    /* y = the largest of `floor` and the sources; choices = which source, or NO_CHOICE. */
    void (*maximum)(float *y, uint8_t *choices, const float *const *sources, size_t source_count,
                    float floor, size_t count);
    /* dx = (or +=) dy where choices == choice, and 0 elsewhere. */
    void (*max_pool_backward)(float *dx, const float *dy, const uint8_t *choices, int choice,
                              bool add, size_t count);
    /* y[rows][BLOCK] = (or +=) the sum over terms of a[rows][BLOCK] * b[BLOCK], + bias[BLOCK]. */
    void (*depthwise_fma)(float *y, const struct term *terms, size_t term_count, const float *bias,
                          bool add, size_t rows);
    /* sums[BLOCK] += the sum over rows of a[rows][BLOCK] * b[rows][BLOCK]. */
    void (*correlate)(float *sums, const float *a, const float *b, size_t rows);
    /* sums[BLOCK] += the sum over rows of a[rows][BLOCK]. */
    void (*sum_rows)(float *sums, const float *a, size_t rows);
    /* y = (or +=) a * b. */
    void (*multiply)(float *y, const float *a, const float *b, bool add, size_t count);
    /* y = (or +=) x * factor. */
    void (*scale)(float *y, const float *x, float factor, bool add, size_t count);
    /* mask = 0 where the low half of the stream's next draw is below `threshold`, else `kept`. */
    void (*draw_mask)(float *mask, struct random *random, uint32_t threshold, float kept,
                      size_t count);
};

enum { MIN_STRIP_WIDTH = 4, STRIP_WIDTH = 7 };
enum { STRIP_TAPS = 5, STRIP_SPAN = 2 * (STRIP_WIDTH - 1) + STRIP_TAPS };

/* Some adjacent outputs of a depthwise convolution of side 3 or 5 and stride 1 or 2, for one block.
 * Positions in the padding point at zeros in x, and at spare room in dx. */
struct strip {
    float *x[STRIP_TAPS][STRIP_SPAN], *dx[STRIP_TAPS][STRIP_SPAN]; /* [row][column] of slabs. */
    float *y;             /* The first output's slab; going backward, its gradient. */
    const float *weights; /* Of the first row's first tap. */
    float *weight_gradient;
    const float *bias; /* [BLOCK], or NULL. */
    size_t side, stride, rows, width, images;
    size_t slab, tap_size;   /* Floats from one output, and from one tap, to the next. */
    size_t x_ahead, y_ahead; /* To the same columns of the next row of outputs: fetch them. */
};

struct depthwise_kernels {
    void (*forward)(const struct strip *strip);
    void (*backward)(const struct strip *strip); /* Adds to both gradients. */
};

/* One block of channels at every position: `slabs` slabs of `rows` rows, `stride` floats apart. */
struct plane {
    size_t slabs, rows, stride;
    bool rows_are_apart; /* Each has its own sums, pivots and map. The maps' x is the same. */
};

enum { MAX_ROWS_APART = 16 };

/* activation((x - mean) * scale + shift + residual), channel by channel. */
struct channel_map {
    _Alignas(64) float mean[BLOCK];
    float scale[BLOCK], shift[BLOCK];
    float alpha[BLOCK], beta;  /* The activation's own. */
    const float *x, *residual; /* The residual may be NULL. */
    enum activation activation;
};

struct channel_sums {
    double plain[BLOCK], weighted[BLOCK];
};

struct channel_kernels {
    /* Adds the sums of d and of d * d, where d = x - pivot[BLOCK]. */
    void (*moments)(struct channel_sums *sums, const float *x, const float *pivot,
                    struct plane plane);
    /* y = map. */
    void (*apply)(float *y, const struct channel_map *map, struct plane plane);
    /* dy *= the activation's slope; then adds the sums of dy and of dy * (x - mean). For PRELU the
     * second is alpha's gradient. */
    void (*differentiate)(struct channel_sums *sums, float *dy, const struct channel_map *map,
                          struct plane plane);
    /* dx = (or +=) dy * alpha + (x - mean) * scale + shift. */
    void (*batch_norm_backward)(float *dx, const float *dy, const struct channel_map *map, bool add,
                                struct plane plane);
};

/* One optimizer step. The gradient counts as gradient + decay * weight. */
struct step_options {
    float rate, decay;
    float shrink;     /* Adam: multiplies the weight first, for decoupled decay. */
    float correction; /* Adam: 1 / sqrt(1 - beta2^step). */
    float momentum;   /* SGD. */
    bool nesterov;    /* SGD. */
};

#define ADAM_BETA1 0.9
#define ADAM_BETA2 0.999
#define ADAM_EPSILON 1e-8

struct update_kernels {
    void (*adam)(float *weights, const float *gradients, float *first, float *second,
                 const struct step_options *update, size_t count);
    /* `velocity` is NULL without momentum. */
    void (*sgd)(float *weights, const float *gradients, float *velocity,
                const struct step_options *update, size_t count);
};

struct kernels {
    const char *name;
    const struct matrix_kernels *matrix;
    const struct packed_kernels *float32, *int16; /* NULL in a set that lacks them. */
    const struct sparse_kernels *sparse;
    const struct pooled_kernels *pooled;
    const struct layout_kernels *layout;
    const struct winograd_kernels *winograd;
    const struct window_kernels *window;
    const struct depthwise_kernels *depthwise;
    const struct channel_kernels *channel;
    const struct update_kernels *update;
};

/* The sets that this processor can run, best first. NULL past the last. */
const struct kernels *kernels_available(size_t index);

/* The set's int16 products, or NULL if it has none that this processor runs. */
const struct packed_kernels *kernels_int16(const struct kernels *kernels);

/* The best set, or the one that FEDAVG_KERNELS names. */
const struct kernels *kernels_choose(struct error *err);
