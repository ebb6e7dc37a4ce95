/* PowerSGD's arithmetic for the CPU engine, which has OpenBLAS anyway. */
#include CBLAS_HEADER

#include "aggregate/powersgd.h"

static double dot(size_t count, const float *x, const float *y)
{
    return cblas_dsdot((int)count, x, 1, y, 1);
}

static void add_scaled(size_t count, float factor, const float *x, float *y)
{
    cblas_saxpy((int)count, factor, x, 1, y, 1);
}

static void multiply(struct thin_product product)
{
    const int rows = (int)product.rows, columns = (int)product.columns, depth = (int)product.depth;
    const bool first = product.transposed == TRANSPOSE_A,
               second = product.transposed == TRANSPOSE_B;
    cblas_sgemm(CblasRowMajor, first ? CblasTrans : CblasNoTrans,
                second ? CblasTrans : CblasNoTrans, rows, columns, depth, product.scale, product.a,
                first ? rows : depth, product.b, second ? depth : columns, product.adds, product.c,
                columns);
}

const struct algebra blas_algebra = {dot, add_scaled, multiply};
