/* PowerSGD (Vogels et al., 2019), in the form that needs one exchange a step: a matrix is sent as
 * one of two thin factors in turn, and what they miss is kept for the next step. */
#pragma once

#include <stdbool.h>

#include "base/random.h"

/* All arrays are borrowed, and persist from step to step. */
struct low_rank {
    size_t rows, columns, rank;
    float *p;     /* [rank][rows] */
    float *q;     /* [rank][columns] */
    float *error; /* [rows][columns] */
    const struct algebra *algebra;
};

struct factor {
    float *values;
    size_t count;
};

/* The factor that all members must hold alike before this step, and the one that they average. */
static inline struct factor low_rank_basis(const struct low_rank *self, size_t step)
{
    return step % 2 == 0 ? (struct factor){self->p, self->rank * self->rows}
                         : (struct factor){self->q, self->rank * self->columns};
}

static inline struct factor low_rank_message(const struct low_rank *self, size_t step)
{
    return low_rank_basis(self, step + 1);
}

/* c = scale * a b, or with `adds` c += that. All are row-major, and c is [rows][columns]. */
struct thin_product {
    enum { TRANSPOSE_NEITHER, TRANSPOSE_A, TRANSPOSE_B } transposed;
    size_t rows, columns, depth;
    float scale;
    const float *a, *b;
    float *c;
    bool adds;
};

/* The arithmetic is lent by the trainer. */
struct algebra {
    double (*dot)(size_t count, const float *x, const float *y);
    void (*add_scaled)(size_t count, float factor, const float *x, float *y); /* To y. */
    void (*multiply)(struct thin_product product);
};

extern const struct algebra blas_algebra, plain_algebra;

/* Every worker must give the same stream. */
void low_rank_start(const struct low_rank *self, struct random *random);

/* Computes this worker's message from matrix[rows][columns], and keeps the error. */
void low_rank_compress(const struct low_rank *self, size_t step, const float *matrix);

/* Overwrites the matrix with the product of the factors, once the message has been averaged. */
void low_rank_expand(const struct low_rank *self, float *matrix);
