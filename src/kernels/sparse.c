/* The product of a matrix that is mostly zeros and a full one. */
#include "kernels/vector.h"

INLINE void multiply_blocks(const struct sparse_product *product, size_t blocks)
{
    const size_t vectors = blocks * VECTORS_PER_BLOCK;
    for (size_t row = 0; row < product->rows; row++) {
        vector sums[SPARSE_BLOCKS * VECTORS_PER_BLOCK] = {0};
        for (size_t i = 0; product->fetch[0] && i < 2 * blocks; i++)
            __builtin_prefetch(product->fetch[i % 2] + (row * blocks + i / 2) * BLOCK, 0, 2);
        for (size_t i = product->a.starts[row]; i < product->a.starts[row + 1]; i++) {
            const struct entry entry = product->a.entries[i];
            const float *b = product->b + entry.column * BLOCK;
            UNROLL
            for (size_t v = 0; v < vectors; v++)
                sums[v] += entry.value * load(b + vector_offset(v, product->b_stride));
        }
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_or_add(product->c + row * BLOCK + vector_offset(v, product->c_stride), sums[v],
                         product->add);
    }
}

static void multiply(const struct sparse_product *product)
{
    const struct sparse_product copy = *product; /* Which can stay in registers. */
    UNROLL
    for (size_t constant = 1; constant <= SPARSE_BLOCKS; constant++)
        if (copy.blocks == constant)
            multiply_blocks(&copy, constant);
}

const struct sparse_kernels EXPORTED(sparse) = {.multiply = multiply};
