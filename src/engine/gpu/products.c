#include "engine/gpu/products.h"

#include <assert.h>

#include "engine/gpu/sums.h"

/* A product with few tiles is cut in depth, until a large GPU is full. But adding up the parts
 * takes as long as a few slabs do. */
enum { TILES_AT_ONCE = 256, UNCUT_SLABS = 4, PART_SLABS = 2 };

static size_t most_parts(size_t depth)
{
    const size_t slabs = divide_up(depth, TILE_DEPTH);
    return slabs > UNCUT_SLABS ? divide_up(slabs, PART_SLABS) : 1;
}

size_t product_room(size_t rows, size_t columns, size_t depth)
{
    return min_size(size_product(size_product(rows, columns), most_parts(depth)),
                    (size_t)TILES_AT_ONCE * TILE_ROWS * TILE_COLUMNS);
}

static struct factor_layout layout_of(struct operand operand, size_t rows, size_t columns)
{
    const size_t taps = max_size(operand.taps, 1);
    return (struct factor_layout){(uint32_t)operand.offset,
                                  (uint32_t)(operand.transposed ? columns : rows),
                                  (uint32_t)taps,
                                  (uint32_t)operand.tap_stride,
                                  operand.sources ? (uint32_t)operand.sources->sources : 1,
                                  divisor_of((operand.transposed ? rows : columns) / taps),
                                  divisor_of(operand.sources ? operand.sources->positions : 1)};
}

void device_multiply(struct device *device, struct matrix_product p)
{
    static const enum kernel kernels[][3] = {{KERNEL_exact_nn, KERNEL_exact_nt, KERNEL_exact_tn},
                                             {KERNEL_rough_nn, KERNEL_rough_nt, KERNEL_rough_tn}};
    assert(p.rows > 0 && p.columns > 0 && p.depth > 0 && !(p.a.transposed && p.b.transposed));
    const size_t tiles = divide_up(p.rows, TILE_ROWS) * divide_up(p.columns, TILE_COLUMNS),
                 wanted = max_size(min_size(most_parts(p.depth), TILES_AT_ONCE / tiles), 1),
                 part_depth = round_up(divide_up(p.depth, wanted), TILE_DEPTH),
                 parts = divide_up(p.depth, part_depth);
    const bool is_whole = parts == 1;
    const struct product_arguments a = {(uint32_t)p.rows,
                                        (uint32_t)p.columns,
                                        (uint32_t)p.depth,
                                        (uint32_t)part_depth,
                                        layout_of(p.a, p.rows, p.depth),
                                        layout_of(p.b, p.depth, p.columns),
                                        is_whole ? (uint32_t)p.c.offset : 0,
                                        is_whole && p.bias ? (uint32_t)*p.bias : ABSENT,
                                        is_whole && p.add};
    device->operations += 2 * (double)(p.rows * p.columns) * (double)p.depth;
    device_launch(device, &(struct launch){kernels[p.rough][2 * p.a.transposed + p.b.transposed],
                                           (uint32_t)(tiles * parts),
                                           GROUP_THREADS,
                                           &a,
                                           sizeof a,
                                           {p.a.sources ? p.a.sources->entries : NULL, p.a.buffer,
                                            p.b.buffer, is_whole ? p.c.buffer : p.room},
                                           ARRAYS_OF_exact_nn});
    const struct column_arguments sum = {
        (uint32_t)parts, (uint32_t)(p.rows * p.columns), .to = (uint32_t)p.c.offset,
        .add = p.add,    p.bias ? (uint32_t)*p.bias : 0, (uint32_t)p.columns};
    if (!is_whole)
        LAUNCH_TEAMS(device, sum_columns, sum.columns, members_for(sum.columns, parts), sum, p.room,
                     p.bias ? p.b.buffer : NULL, p.c.buffer);
}
