/* PowerSGD (Vogels et al., 2019), in the form that needs one exchange a step: a matrix is sent as
 * one of two thin factors in turn, and what they miss is kept for the next step. */
#pragma once

#include "base/random.h"

/* All arrays are borrowed, and persist from step to step. */
struct low_rank {
    size_t rows, columns, rank;
    float *p;     /* [rank][rows] */
    float *q;     /* [rank][columns] */
    float *error; /* [rows][columns] */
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

/* The arithmetic is lent by the trainer, so that libfedavg loads no BLAS into its caller. */
struct low_rank_calls {
    /* Every worker must give the same stream. */
    void (*start)(const struct low_rank *self, struct random *random);
    /* Computes this worker's message from matrix[rows][columns], and keeps the error. */
    void (*compress)(const struct low_rank *self, size_t step, const float *matrix);
    /* Overwrites the matrix with the product of the factors, once the message has been averaged. */
    void (*expand)(const struct low_rank *self, float *matrix);
};

extern const struct low_rank_calls low_rank_on_host;
