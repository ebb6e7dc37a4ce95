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

/* Every worker must give the same stream. */
void low_rank_start(const struct low_rank *self, struct random *random);

/* The factor that all members must hold alike before this step, and the one that they average. */
struct factor low_rank_basis(const struct low_rank *self, size_t step);
struct factor low_rank_message(const struct low_rank *self, size_t step);

/* Computes this worker's message from matrix[rows][columns], and keeps the error. */
void low_rank_compress(const struct low_rank *self, size_t step, const float *matrix);

/* Overwrites the matrix with the product of the factors, once the message has been averaged. */
void low_rank_expand(const struct low_rank *self, float *matrix);
