#include "aggregate/powersgd.h"

#include <math.h>
#include <string.h>

void low_rank_start(const struct low_rank *self, struct random *random)
{
    for (size_t i = 0; i < self->rank * self->rows; i++)
        self->p[i] = (float)random_normal(random);
    for (size_t i = 0; i < self->rank * self->columns; i++)
        self->q[i] = (float)random_normal(random);
    memset(self->error, 0, self->rows * self->columns * sizeof *self->error);
}

/* Makes one vector a unit one at right angles to those before it. False if it lay among them. */
static bool straighten(const struct algebra *algebra, float *vectors, size_t index, size_t length)
{
    float *vector = vectors + index * length;
    const double before = sqrt(algebra->dot(length, vector, vector));
    for (const float *other = vectors; other < vector; other += length)
        algebra->add_scaled(length, -(float)algebra->dot(length, other, vector), other, vector);
    const double after = sqrt(algebra->dot(length, vector, vector));
    if (after <= 1e-4 * before || after < 1e-30)
        return false;
    for (size_t i = 0; i < length; i++)
        vector[i] *= (float)(1 / after);
    return true;
}

/* Gram-Schmidt. A vector that has collapsed would stay zero for good, so it is replaced by an axis.
 */
static void orthonormalise(const struct algebra *algebra, float *vectors, size_t count,
                           size_t length)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t axis = 0; !straighten(algebra, vectors, i, length) && axis < length; axis++) {
            memset(vectors + i * length, 0, length * sizeof *vectors);
            vectors[i * length + axis] = 1;
        }
    }
}

/* Of scale * p^T q. */
static void take_product(const struct low_rank *self, float *matrix, float scale, bool adds)
{
    self->algebra->multiply((struct thin_product){
        TRANSPOSE_A, self->rows, self->columns, self->rank, scale, self->p, self->q, matrix, adds});
}

void low_rank_compress(const struct low_rank *self, size_t step, const float *matrix)
{
    const struct factor basis = low_rank_basis(self, step), message = low_rank_message(self, step);
    const size_t depth = basis.count / self->rank, length = message.count / self->rank;
    for (size_t i = 0; i < self->rows * self->columns; i++)
        self->error[i] += matrix[i];
    orthonormalise(self->algebra, basis.values, self->rank, depth);
    self->algebra->multiply((struct thin_product){step % 2 == 0 ? TRANSPOSE_NEITHER : TRANSPOSE_B,
                                                  self->rank, length, depth, 1, basis.values,
                                                  self->error, message.values});
    take_product(self, self->error, -1, true);
}

void low_rank_expand(const struct low_rank *self, float *matrix)
{
    take_product(self, matrix, 1, false);
}
