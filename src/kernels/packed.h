/* The product of packed matrices, written once for float32 and for int16. The file that includes
 * this one first says how its numbers are kept and multiplied:
 *
 *   PER_WORD            how many values of a line share a word of 32 bits
 *   SCALED              whether a line has a scale
 *   encode_columns()    fills a panel from the columns of one block
 *   encode_rows()       fills LANES lines of a panel from rows
 *   accumulator         the type of a vector of sums
 *   multiply_add()      adds the products of two vectors of words to those
 *   sums_as_floats()
 *
 * Packed lines are kept in *panels*, of BLOCK lines and up to PANEL_DEPTH values. A panel is the
 * lines' scales, if any, and then [word][line]; but pack_rows() makes [line][word], which a can
 * afford, since it is read a word at a time. A block's panels follow each other. */
#include "kernels/shuffle.h"

enum { SCALES = SCALED * BLOCK };

/* In words, padded to whole vectors. */
INLINE size_t line_length(size_t depth)
{
    return round_up(divide_up(depth, PER_WORD), LANES);
}

INLINE size_t block_size(size_t depth)
{
    return SCALES * divide_up(depth, PANEL_DEPTH) + line_length(depth) * BLOCK;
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

/* Fills a panel by lines from the rows from `top` on. Lines past the last row repeat it. */
static void pack_panel(float *panel, const struct submatrix *from, size_t top, size_t first,
                       size_t depth)
{
    const float *data = from->data + first / BLOCK * from->stride;
    const size_t length = line_length(depth), last = from->rows - 1;
    for (size_t line = 0; line < BLOCK; line += LANES) {
        const size_t row = top + line;
        float *lines = panel + SCALES + line * length;
        size_t offsets[LANES];
        if (row + LANES <= from->rows &&
            row_offset(from, row + LANES - 1) == row_offset(from, row) + (LANES - 1) * BLOCK) {
            encode_rows(panel + line, lines, length, data + row_offset(from, row), NULL,
                        from->stride, depth);
            continue;
        }
        for (size_t i = 0; i < LANES; i++)
            offsets[i] = row_offset(from, min_size(row + i, last));
        encode_rows(panel + line, lines, length, data, offsets, from->stride, depth);
    }
}

static void pack_rows(float *to, const struct submatrix *from)
{
    for (size_t top = 0; top < from->rows; top += BLOCK) {
        for (size_t first = 0; first < from->columns; first += PANEL_DEPTH) {
            const size_t depth = min_size(PANEL_DEPTH, from->columns - first);
            pack_panel(to, from, top, first, depth);
            to += block_size(depth);
        }
    }
}

static void pack_transposed(float *to, const struct submatrix *from)
{
    _Alignas(64) float panel[SCALES + PANEL_DEPTH / PER_WORD * BLOCK];
    for (size_t top = 0; top < from->rows; top += BLOCK) {
        const size_t lines = min_size(BLOCK, from->rows - top);
        for (size_t first = 0; first < from->columns; first += PANEL_DEPTH) {
            const size_t depth = min_size(PANEL_DEPTH, from->columns - first);
            const size_t length = line_length(depth);
            pack_panel(panel, from, top, first, depth);
            if (lines < BLOCK) /* So that the columns that pad c come out as zeros. */
                memset(panel + SCALES + lines * length, 0,
                       (BLOCK - lines) * length * sizeof(float));
            memcpy(to, panel, SCALES * sizeof(float));
            transpose_rows(to + SCALES, panel + SCALES, BLOCK, length);
            to += block_size(depth);
        }
    }
}

/* One panel of each block of a, and of a few blocks of b. */
struct slice {
    const float *a, *b, *bias;
    float *c;
    size_t words, stride;        /* In a line, and from one block's panel to the next's. */
    size_t line_step, word_step; /* In a. */
    bool add;
};

INLINE void multiply_tile(const struct submatrix *c, const struct slice *slice, size_t row,
                          size_t rows, size_t vectors)
{
    const size_t stride = slice->stride, c_stride = c->stride, line_step = slice->line_step;
    const float *const a_panel = slice->a + row / BLOCK * stride, *const b_panel = slice->b;
    float *to[8];
    accumulator sums[8][MAX_VECTORS];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        to[r] = slice->c + row_offset(c, row + r);
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            sums[r][v] = (accumulator){0};
            if (v % VECTORS_PER_BLOCK == 0)
                __builtin_prefetch(to[r] + vector_offset(v, c_stride));
        }
    }

    const float *a = a_panel + SCALES + row % BLOCK * line_step, *b = b_panel + SCALES;
    const float *const end = b + slice->words * BLOCK;
    const size_t word_step = slice->word_step;
    do {
        vector b_row[MAX_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            b_row[v] = load(b + vector_offset(v, stride));
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            const vector word = broadcast(a + r * line_step);
            UNROLL
            for (size_t v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(sums[r][v], word, b_row[v]);
        }
        a += word_step;
    } while ((b += BLOCK) < end);

    const bool add = slice->add;
    const float *const bias = slice->bias;
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        const vector scale = SCALED ? load(b_panel + vector_offset(v, stride)) : splat(1);
        const vector start = bias ? load(bias + v * LANES) : splat(0);
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            float *at = to[r] + vector_offset(v, c_stride);
            store(at, sums_as_floats(sums[r][v]) * scale * (SCALED ? a_panel[row % BLOCK + r] : 1) +
                          (add ? load(at) : start));
        }
    }
    UNROLL
    for (size_t r = 0; r < rows; r++)
        if (vectors % VECTORS_PER_BLOCK != 0 && !add)
            store(to[r] + vector_offset(vectors, c_stride), splat(0));
}

/* Each shape is a function of its own: among many loops, GCC fails to keep the sums in registers.
 */
#define DEFINE_TILE(rows, vectors)                                                            \
    static void tile_##rows##_##vectors(const struct submatrix *c, const struct slice *slice, \
                                        size_t row)                                           \
    {                                                                                         \
        if ((vectors) <= MAX_VECTORS && (rows) <= MAX_ROWS(vectors))                          \
            multiply_tile(c, slice, row, rows, vectors);                                      \
    }
#define NAME_TILE(rows, vectors) tile_##rows##_##vectors,
#define EACH_HEIGHT(f, v) f(1, v) f(2, v) f(3, v) f(4, v) f(5, v) f(6, v) f(7, v) f(8, v)
#define EACH_TILE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)

EACH_TILE(DEFINE_TILE)

static void (*const tiles[])(const struct submatrix *, const struct slice *,
                             size_t) = {EACH_TILE(NAME_TILE)};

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

INLINE void multiply_slice(const struct submatrix *c, const struct slice *slice,
                           struct fetcher fetchers[2], size_t vectors)
{
    for (size_t row = 0, rows; row < c->rows; row += rows) {
        /* A tile's rows must lie in one block of a. Even tiles hide the latency of their sums. */
        const size_t left = min_size(c->rows - row, BLOCK - row % BLOCK), most = MAX_ROWS(vectors);
        rows = left <= most ? left : left <= 2 * most ? divide_up(left, 2) : divide_up(left, 3);
        fetch_some(&fetchers[0]);
        fetch_some(&fetchers[1]);
        tiles[(vectors - 1) * 8 + rows - 1](c, slice, row);
    }
}

static void multiply(const struct packed_product *product)
{
    const struct submatrix c = product->c, next = product->next;
    const size_t width = (size_t)MAX_VECTORS * LANES, stride = block_size(product->depth);
    const size_t steps =
        divide_up(c.rows, 8) * divide_up(c.columns, width) * divide_up(product->depth, PANEL_DEPTH);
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
                .bias = product->bias ? product->bias + column : NULL,
                .c = c.data + column / BLOCK * c.stride,
                .words = divide_up(depth, PER_WORD),
                .stride = stride,
                .line_step = product->a_transposed ? 1 : line_length(depth),
                .word_step = product->a_transposed ? BLOCK : 1,
                .add = product->add || first > 0,
            };
            multiply_slice(&c, &slice, fetchers, vectors);
        }
    }
}
