/* The matrix product on processors that have no kernel of ours: OpenBLAS, on plain copies. */
#include CBLAS_HEADER
#include <string.h>

#include "base/memory.h"
#include "kernels/blas_threads.h"
#include "kernels/vector.h"

/* The copies are on the stack, so the product is taken in pieces. */
enum { PIECE_ROWS = 128, PIECE_COLUMNS = 64, PIECE_DEPTH = 128 };

struct span {
    size_t first, count;
};

static struct span span_from(size_t first, size_t total, size_t most)
{
    return (struct span){first, min_size(total - first, most)};
}

/* Copies part of a blocked matrix to plain rows that are `width` floats apart. */
static void unblock(float *to, size_t width, const float *from, size_t stride, struct span rows,
                    struct span columns)
{
    from += columns.first / BLOCK * stride + rows.first * BLOCK;
    for (size_t column = 0; column < columns.count; column += BLOCK, from += stride)
        for (size_t row = 0; row < rows.count; row++)
            memcpy(to + row * width + column, from + row * BLOCK, BLOCK * sizeof *to);
}

static void multiply_piece(const struct product *product, struct span rows, struct span columns)
{
    float a[PIECE_ROWS * PIECE_DEPTH], b[PIECE_DEPTH * PIECE_COLUMNS];
    _Alignas(64) float c[PIECE_ROWS][PIECE_COLUMNS];
    memset(c, 0, rows.count * sizeof c[0]);
    const bool transposed = product->a_transposed;
    const int a_width = transposed ? PIECE_ROWS : PIECE_DEPTH;

    for (size_t t = 0; t < product->term_count; t++) {
        for (size_t k = 0; k < product->depth; k += PIECE_DEPTH) {
            struct span depth = span_from(k, product->depth, PIECE_DEPTH);
            unblock(a, (size_t)a_width, product->terms[t].a, product->a_stride,
                    transposed ? depth : rows, transposed ? rows : depth);
            unblock(b, PIECE_COLUMNS, product->terms[t].b, product->b_stride, depth, columns);
            blas_enter();
            cblas_sgemm(CblasRowMajor, transposed ? CblasTrans : CblasNoTrans, CblasNoTrans,
                        (int)rows.count, (int)columns.count, (int)depth.count, 1, a, a_width, b,
                        PIECE_COLUMNS, 1, c[0], PIECE_COLUMNS);
            blas_leave();
        }
    }

    for (size_t n = 0; n < round_up(columns.count, BLOCK); n += LANES) {
        size_t column = columns.first + n;
        float *to = element_of(product->c, rows.first, column);
        vector bias = product->bias && !product->add ? load(product->bias + column) : splat(0);
        for (size_t row = 0; row < rows.count; row++)
            store_or_add(to + row * BLOCK, load(&c[row][n]) + bias, product->add);
    }
}

static void multiply(const struct product *product)
{
    for (size_t column = 0; column < product->c.columns; column += PIECE_COLUMNS)
        for (size_t row = 0; row < product->c.rows; row += PIECE_ROWS)
            multiply_piece(product, span_from(row, product->c.rows, PIECE_ROWS),
                           span_from(column, product->c.columns, PIECE_COLUMNS));
}

const struct matrix_kernels EXPORTED(matrix) = {
    .tile_columns = PIECE_COLUMNS,
    .multiply = multiply,
};
