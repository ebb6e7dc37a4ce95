#include "aggregate/powersgd.h"

#include CBLAS_HEADER
#include <math.h>
#include <stdbool.h>
#include <string.h>

static void start(const struct low_rank *self, struct random *random)
{
    for (size_t i = 0; i < self->rank * self->rows; i++)
        self->p[i] = (float)random_normal(random);
    for (size_t i = 0; i < self->rank * self->columns; i++)
        self->q[i] = (float)random_normal(random);
    memset(self->error, 0, self->rows * self->columns * sizeof *self->error);
}

/* Makes one vector a unit one at right angles to those before it. False if it lay among them. */
static bool straighten(float *vectors, size_t index, int length)
{
    float *vector = vectors + index * (size_t)length;
    const double before = sqrt(cblas_dsdot(length, vector, 1, vector, 1));
    for (const float *other = vectors; other < vector; other += length)
        cblas_saxpy(length, -(float)cblas_dsdot(length, other, 1, vector, 1), other, 1, vector, 1);
    const double after = sqrt(cblas_dsdot(length, vector, 1, vector, 1));
    if (after <= 1e-4 * before || after < 1e-30)
        return false;
    cblas_sscal(length, (float)(1 / after), vector, 1);
    return true;
}

/* Gram-Schmidt, since not every OpenBLAS has LAPACK's QR. A vector that has collapsed would stay
 * zero for good, so it is replaced by an axis. */
static void orthonormalise(float *vectors, size_t count, size_t length)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t axis = 0; !straighten(vectors, i, (int)length) && axis < length; axis++) {
            memset(vectors + i * length, 0, length * sizeof *vectors);
            vectors[i * length + axis] = 1;
        }
    }
}

/* matrix = scale * p^T q + keep * matrix */
static void add_product(const struct low_rank *self, float *matrix, float scale, float keep)
{
    const int rows = (int)self->rows, columns = (int)self->columns;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, rows, columns, (int)self->rank, scale,
                self->p, rows, self->q, columns, keep, matrix, columns);
}

static void compress(const struct low_rank *self, size_t step, const float *matrix)
{
    const struct factor basis = low_rank_basis(self, step), message = low_rank_message(self, step);
    const size_t depth = basis.count / self->rank, length = message.count / self->rank;
    for (size_t i = 0; i < self->rows * self->columns; i++)
        self->error[i] += matrix[i];
    orthonormalise(basis.values, self->rank, depth);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, step % 2 == 0 ? CblasNoTrans : CblasTrans,
                (int)self->rank, (int)length, (int)depth, 1, basis.values, (int)depth, self->error,
                (int)self->columns, 0, message.values, (int)length);
    add_product(self, self->error, -1, 1);
}

static void expand(const struct low_rank *self, float *matrix)
{
    add_product(self, matrix, 1, 0);
}

const struct low_rank_calls low_rank_on_host = {start, compress, expand};
