/* The matrix product: a tile of c stays in registers while every term is summed into it. */
#include "kernels/vector.h"

struct tile {
    size_t row, column;
    size_t first_ahead, end_ahead; /* This tile's share of each block of the next b, in rows. */
};

/* sums += the outer product of a column of a and a row of b. */
INLINE void add_outer_product(vector sums[][MAX_VECTORS], const float *a, size_t a_step,
                              const float *b, size_t b_stride, size_t rows, size_t vectors)
{
    vector b_row[MAX_VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        b_row[v] = load(b + vector_offset(v, b_stride));
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[r][v] += a[r * a_step] * b_row[v];
    }
}

/* The blocks of a lie too far apart for the processor to follow, so a tile fetches its rows two
 * blocks ahead, and towards its end those of the next tile. `left` is the depth still to come. */
INLINE void fetch_rows(const struct product *product, const float *a, size_t left, size_t rows)
{
    a += 2 * product->a_stride;
    if (left <= 2 * BLOCK)
        a = a + rows * BLOCK - product->depth / BLOCK * product->a_stride;
    UNROLL
    for (size_t r = 0; r < rows; r++)
        __builtin_prefetch(a + r * BLOCK);
}

INLINE void multiply_tile(const struct product *product, const struct tile *tile, size_t rows,
                          size_t vectors, bool transposed)
{
    const size_t row_step = transposed ? 1 : BLOCK, depth_step = transposed ? BLOCK : 1;
    const size_t block_step = transposed ? BLOCK * BLOCK : product->a_stride;
    const size_t a_start =
        transposed ? tile->row / BLOCK * product->a_stride + tile->row % BLOCK : tile->row * BLOCK;
    const size_t b_stride = product->b_stride, c_stride = product->c.stride;

    vector sums[8][MAX_VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        bool biased = product->bias && !product->add;
        vector start = biased ? load(product->bias + tile->column + v * LANES) : splat(0);
        UNROLL
        for (size_t r = 0; r < rows; r++)
            sums[r][v] = start;
    }

    for (size_t t = 0; t < product->term_count; t++) {
        const float *a = product->terms[t].a + a_start;
        const float *b = product->terms[t].b + tile->column / BLOCK * b_stride;
        size_t left = product->depth;
        for (; left >= BLOCK; left -= BLOCK, a += block_step, b += BLOCK * BLOCK) {
            for (size_t k = tile->first_ahead; k < tile->end_ahead; k++) {
                UNROLL
                for (size_t v = 0; v < vectors; v += VECTORS_PER_BLOCK)
                    __builtin_prefetch(b + product->ahead + k * BLOCK + vector_offset(v, b_stride),
                                       0, 2);
            }
            if (!transposed)
                fetch_rows(product, a, left, rows);
#pragma GCC unroll 4
            for (size_t k = 0; k < BLOCK; k++)
                add_outer_product(sums, a + k * depth_step, row_step, b + k * BLOCK, b_stride, rows,
                                  vectors);
        }
        for (; left > 0; left--, a += depth_step, b += BLOCK)
            add_outer_product(sums, a, row_step, b, b_stride, rows, vectors);
    }

    float *c = product->c.data + tile->column / BLOCK * c_stride + tile->row * BLOCK;
    const bool add = product->add;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_or_add(c + r * BLOCK + vector_offset(v, c_stride), sums[r][v], add);
        if (vectors % VECTORS_PER_BLOCK != 0 && !add)
            store(c + r * BLOCK + vector_offset(vectors, c_stride), splat(0));
    }
}

/* All the rows of `vectors` vectors of columns. */
INLINE void multiply_panel(const struct product *product, size_t column, size_t vectors,
                           bool transposed)
{
    struct tile tile = {.column = column};
    size_t share =
        product->ahead ? divide_up(BLOCK, divide_up(product->c.rows, MAX_ROWS(vectors))) : 0;
    while (tile.row < product->c.rows) {
        tile.first_ahead = tile.end_ahead;
        tile.end_ahead = min_size(tile.first_ahead + share, BLOCK);
        size_t left = product->c.rows - tile.row;
        if (transposed) /* A tile's rows must lie in one block of a. */
            left = min_size(left, BLOCK - tile.row % BLOCK);
        size_t rows = next_even_share(left, MAX_ROWS(vectors));
        UNROLL
        for (size_t constant = 1; constant <= 8; constant++)
            if (constant <= MAX_ROWS(vectors) && rows == constant)
                multiply_tile(product, &tile, constant, vectors, transposed);
        tile.row += rows;
    }
}

static void multiply(const struct product *product)
{
    for (size_t column = 0; column < product->c.columns; column += (size_t)MAX_VECTORS * LANES) {
        size_t vectors = min_size(divide_up(product->c.columns - column, LANES), MAX_VECTORS);
        UNROLL
        for (size_t constant = 1; constant <= MAX_VECTORS; constant++) {
            if (vectors == constant && product->a_transposed)
                multiply_panel(product, column, constant, true);
            else if (vectors == constant)
                multiply_panel(product, column, constant, false);
        }
    }
}

const struct matrix_kernels EXPORTED(matrix) = {
    .tile_columns = (size_t)MAX_VECTORS * LANES,
    .multiply = multiply,
};
