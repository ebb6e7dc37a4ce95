/* The product of packed matrices, written once for float32 and for int16. The file that includes
 * this one first says how its numbers are kept and multiplied:
 *
 *   PER_WORD            how many values of a line share a word of 32 bits
 *   SCALED              whether a line has a scale
 *   encode_columns()    fills a panel from the columns of one block
 *   accumulator         the type of a vector of sums
 *   multiply_add()      adds a word times a row of words to a row of those
 *   sums_as_floats()
 *
 * Packed lines are kept in *panels*, of BLOCK lines and up to PANEL_DEPTH values. A panel is the
 * lines' scales, if any, and then [word][line]. A block's panels follow each other. */
#include "kernels/shuffle.h"

enum { SCALES = SCALED * BLOCK };

INLINE size_t block_size(size_t depth)
{
    return SCALES * divide_up(depth, PANEL_DEPTH) + divide_up(depth, PER_WORD) * BLOCK;
}

static size_t size(size_t lines, size_t depth)
{
    return size_product(divide_up(lines, BLOCK), block_size(depth));
}

INLINE size_t row_offset(const struct submatrix *matrix, size_t row)
{
    return matrix->offsets ? matrix->offsets[row] : row * BLOCK;
}

static void pack_columns(float *to, const struct submatrix *from)
{
    for (size_t block = 0; block * BLOCK < from->columns; block++) {
        const float *data = from->data + block * from->stride;
        for (size_t first = 0; first < from->rows; first += PANEL_DEPTH) {
            const size_t depth = min_size(PANEL_DEPTH, from->rows - first);
            if (from->offsets)
                encode_columns(to, data, from->offsets + first, depth);
            else
                encode_columns(to, data + first * BLOCK, NULL, depth);
            to += block_size(depth);
        }
    }
}

/* Fills some lanes of to[depth][BLOCK] from the rows from `top` on, and past the last with zeros.
 */
INLINE void turn_rows(float *to, const struct submatrix *from, size_t top, size_t first,
                      size_t depth, size_t count)
{
    const float *rows[LANES];
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        rows[i] = i < count ? from->data + row_offset(from, top + i) : NULL;
    for (size_t k = 0, stride = from->stride; k < depth; k += LANES) {
        const size_t at = vector_offset((first + k) / LANES, stride);
        vector square[LANES];
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            square[i] = i < count ? load(rows[i] + at) : splat(0);
        transpose_square(square);
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            store(to + (k + i) * BLOCK, square[i]);
    }
}

static void pack_rows(float *to, const struct submatrix *from)
{
    _Alignas(64) float turned[PANEL_DEPTH * BLOCK];
    for (size_t top = 0; top < from->rows; top += BLOCK) {
        for (size_t first = 0; first < from->columns; first += PANEL_DEPTH) {
            const size_t depth = min_size(PANEL_DEPTH, from->columns - first);
            for (size_t row = top; row < top + BLOCK; row += LANES) {
                if (row + LANES <= from->rows)
                    turn_rows(turned + row - top, from, row, first, depth, LANES);
                else
                    turn_rows(turned + row - top, from, row, first, depth,
                              from->rows - min_size(row, from->rows));
            }
            encode_columns(to, turned, NULL, depth);
            to += block_size(depth);
        }
    }
}

/* One panel of each block of a, and of a few blocks of b. */
struct slice {
    const float *a, *b, *bias;
    struct submatrix c;
    size_t words, stride; /* In a line, and from one block's panel to the next's. */
    bool add;
};

INLINE void multiply_tile(const struct slice *slice, size_t row, size_t rows, size_t vectors,
                          bool add)
{
    const size_t stride = slice->stride, c_stride = slice->c.stride;
    const float *const a_panel = slice->a + row / BLOCK * stride + row % BLOCK, *const b_panel =
                                                                                    slice->b;
    float *to[8];
    accumulator sums[8][MAX_VECTORS];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        to[r] = slice->c.data + row_offset(&slice->c, row + r);
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            sums[r][v] = (accumulator){0};
            if (v % VECTORS_PER_BLOCK == 0)
                __builtin_prefetch(to[r] + vector_offset(v, c_stride));
        }
    }

    const float *a = a_panel + SCALES, *b = b_panel + SCALES;
    const float *const end = b + slice->words * BLOCK;
    do {
        vector b_row[MAX_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            b_row[v] = load(b + vector_offset(v, stride));
        UNROLL
        for (size_t r = 0; r < rows; r++)
            multiply_add(sums[r], broadcast(a + r), b_row, vectors);
        a += BLOCK;
    } while ((b += BLOCK) < end);

    const float *const bias = slice->bias;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        const float row_scale = SCALED ? a_panel[r] : 1;
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vector scale = SCALED ? load(b_panel + vector_offset(v, stride)) : splat(1);
            float *at = to[r] + vector_offset(v, c_stride);
            store(at, sums_as_floats(sums[r][v]) * scale * row_scale +
                          load(add ? at : bias + v * LANES));
        }
        if (vectors % VECTORS_PER_BLOCK != 0 && !add)
            store(to[r] + vector_offset(vectors, c_stride), splat(0));
    }
}

/* Walks through a submatrix, a few cache lines at a time. */
struct fetcher {
    struct submatrix rest;
    size_t row, lines_at_once;
};

INLINE void fetch_some(struct fetcher *fetcher)
{
    struct submatrix *rest = &fetcher->rest;
    for (size_t left = fetcher->lines_at_once; left > 0 && rest->columns > 0;) {
        const size_t end = min_size(fetcher->row + left, rest->rows);
        for (size_t row = fetcher->row; row < end; row++)
            __builtin_prefetch(rest->data + row_offset(rest, row), 0, 2);
        left -= end - fetcher->row;
        fetcher->row = end < rest->rows ? end : 0;
        if (end == rest->rows) {
            rest->data += rest->stride;
            rest->columns -= min_size(rest->columns, BLOCK);
        }
    }
}

/* All the whole blocks of rows. A call for each tile would cost as much as a shallow one's work. */
INLINE void multiply_blocks(struct slice slice, struct fetcher fetchers[2], size_t vectors,
                            bool add)
{
    const size_t low = MAX_ROWS(vectors) == 8 ? 8 : 5;
    for (size_t row = 0; row + BLOCK <= slice.c.rows; row += BLOCK) {
        fetch_some(&fetchers[0]);
        multiply_tile(&slice, row, MAX_ROWS(vectors), vectors, add);
        fetch_some(&fetchers[1]);
        UNROLL
        for (size_t line = MAX_ROWS(vectors); line < BLOCK; line += low)
            multiply_tile(&slice, row + line, low, vectors, add);
    }
}

/* Each shape is a function of its own: among many loops, GCC fails to keep the sums in registers.
 */
#define DEFINE_TILE(rows, vectors)                                             \
    static void tile_##rows##_##vectors(const struct slice *slice, size_t row) \
    {                                                                          \
        if ((vectors) <= MAX_VECTORS && (rows) <= MAX_ROWS(vectors))           \
            multiply_tile(slice, row, rows, vectors, slice->add);              \
    }
/* The kind is 1 if it adds, plus 2 if c has offsets. Testing that tells the compiler. */
#define DEFINE_BLOCKS(kind, vectors)                                                           \
    static void blocks_##kind##_##vectors(const struct slice *slice, struct fetcher *fetchers) \
    {                                                                                          \
        if ((vectors) <= MAX_VECTORS && (slice->c.offsets != NULL) == (kind) / 2)              \
            multiply_blocks(*slice, fetchers, vectors, (kind) % 2);                            \
    }
#define NAME_TILE(rows, vectors) tile_##rows##_##vectors,
#define NAME_BLOCKS(kind, vectors) blocks_##kind##_##vectors,
#define EACH_HEIGHT(f, v) f(1, v) f(2, v) f(3, v) f(4, v) f(5, v) f(6, v) f(7, v) f(8, v)
#define EACH_KIND(f, v) f(0, v) f(1, v) f(2, v) f(3, v)
#define EACH_WIDTH(each, f) each(f, 1) each(f, 2) each(f, 3) each(f, 4)

EACH_WIDTH(EACH_HEIGHT, DEFINE_TILE)
EACH_WIDTH(EACH_KIND, DEFINE_BLOCKS)

static void (*const tiles[])(const struct slice *, size_t) = {EACH_WIDTH(EACH_HEIGHT, NAME_TILE)};
static void (*const blocks[])(const struct slice *,
                              struct fetcher *) = {EACH_WIDTH(EACH_KIND, NAME_BLOCKS)};

INLINE void multiply_slice(const struct slice *slice, struct fetcher fetchers[2], size_t vectors)
{
    blocks[(vectors - 1) * 4 + (slice->c.offsets ? 2 : 0) + slice->add](slice, fetchers);
    size_t left = slice->c.rows % BLOCK;
    for (size_t i = 0; left > 0 && i < 2; i++)
        fetch_some(&fetchers[i]);
    for (size_t rows; left > 0; left -= rows) {
        const size_t most = MAX_ROWS(vectors); /* Even tiles hide the latency of their sums. */
        rows = left <= most ? left : left <= 2 * most ? divide_up(left, 2) : divide_up(left, 3);
        tiles[(vectors - 1) * 8 + rows - 1](slice, slice->c.rows - left);
    }
}

static void multiply(const struct packed_product *product)
{
    static const _Alignas(64) float zeros[MAX_VECTORS * LANES];
    const struct submatrix c = product->c, next = product->next;
    const size_t width = (size_t)MAX_VECTORS * LANES, stride = block_size(product->depth);
    const size_t steps = divide_up(c.rows, BLOCK) * divide_up(c.columns, width) *
                         divide_up(product->depth, PANEL_DEPTH);
    const size_t b_lines = product->ahead ? size(c.columns, product->depth) / BLOCK : 0;
    struct fetcher fetchers[] = {
        {next, 0, divide_up(next.rows * divide_up(next.columns, BLOCK), steps)},
        {{(float *)product->b + product->ahead, b_lines, BLOCK}, 0, divide_up(b_lines, steps)},
    };
    for (size_t column = 0; column < c.columns; column += width) {
        const size_t vectors = min_size(divide_up(c.columns - column, LANES), MAX_VECTORS);
        for (size_t first = 0; first < product->depth; first += PANEL_DEPTH) {
            const size_t depth = min_size(PANEL_DEPTH, product->depth - first);
            const struct slice slice = {
                .a = product->a + block_size(first),
                .b = product->b + column / BLOCK * stride + block_size(first),
                .bias = product->bias ? product->bias + column : zeros,
                .c = {c.data + column / BLOCK * c.stride, c.rows, width, c.stride, c.offsets},
                .words = divide_up(depth, PER_WORD),
                .stride = stride,
                .add = product->add || first > 0,
            };
            multiply_slice(&slice, fetchers, vectors);
        }
    }
}
