/* Matrix products. A factor may be the windows of a convolution, which are gathered as they are
 * needed. A team makes one tile of the result, over one part of the depth. It copies slabs of both
 * factors to shared memory, and fetches the next two while it multiplies.
 *
 * On a GPU each 32 members have a square of the tile, laid out as the tensor cores want it. */
#ifdef ON_PROCESSOR
enum { TEAM_SIZE = 1, OWN_ROWS = TILE_ROWS, OWN_COLUMNS = TILE_COLUMNS };
#define OWN_ROW(i) (i)
#define OWN_COLUMN(j) (j)
#else
enum { TEAM_SIZE = GROUP_THREADS, OWN_ROWS = 4, OWN_COLUMNS = 8 };
#define SQUARE_TOP (MEMBER / 32 % 4 * 32)
#define SQUARE_LEFT (MEMBER / 128 * 32)
#define OWN_ROW(i) (SQUARE_TOP + MEMBER % 32 / 4 + 8 * (i))
#define OWN_COLUMN(j) (SQUARE_LEFT + MEMBER % 4 * 2 + (j) / 2 * 8 + (j) % 2)
#endif

#ifdef __CUDA_ARCH__
#define TWO_AT_ONCE __launch_bounds__(GROUP_THREADS, 2) /* Limits the registers. */
#else
#define TWO_AT_ONCE
#endif

enum { SLAB_PADDING = 8 }; /* Spreads a slab's lines over the banks. */

struct __attribute__((aligned(16))) quad {
    float values[4];
};

/* TILE_DEPTH values for each of `side` rows or columns. Its lines run as its factor's do. */
struct slab {
    LOCAL float *values;
    uint32_t side;
    int32_t along_depth;
    int32_t in_quads; /* Four values can be loaded at once. */
};

FUNCTION uint32_t line_length(struct slab slab)
{
    return slab.along_depth ? TILE_DEPTH : slab.side;
}

/* A processor's vectors want the columns side by side, however they came. */
FUNCTION uint32_t place_in(struct slab slab, uint32_t line, uint32_t column)
{
    return TEAM_SIZE == 1 && slab.along_depth && slab.side == TILE_COLUMNS
               ? column * slab.side + line
               : line * (line_length(slab) + SLAB_PADDING) + column;
}

FUNCTION uint32_t place_at(struct slab slab, uint32_t across, uint32_t depth)
{
    return slab.along_depth ? place_in(slab, across, depth) : place_in(slab, depth, across);
}

/* A member's share of a slab, as the line and the column where each quad begins. */
#define FOR_EACH_QUAD(slab)                                                  \
    UNROLLED                                                                 \
    for (uint32_t quad = 0, line = 4 * MEMBER / line_length(slab),           \
                  column = 4 * MEMBER % line_length(slab);                   \
         quad < (slab).side * TILE_DEPTH / 4 / TEAM_SIZE;                    \
         quad++, line = 4 * (MEMBER + quad * TEAM_SIZE) / line_length(slab), \
                  column = 4 * (MEMBER + quad * TEAM_SIZE) % line_length(slab))

/* ABSENT outside the matrix, and where a window sees padding. It has no branch, so that a slab's
 * lookups overlap. */
FUNCTION uint32_t index_in(struct factor_layout f, GLOBAL const uint32_t *sources, uint32_t line,
                           uint32_t column)
{
    const uint32_t tap = quotient(column, f.width), image = quotient(line, f.positions),
                   entry = (line - image * f.positions.value) * f.taps + lesser(tap, f.taps - 1),
                   source = sources ? sources[entry] : 0,
                   at = f.first + (image * f.sources + source - tap) * f.width.value +
                        tap * f.tap_stride + column;
    return at | (((line >= f.lines) | (tap >= f.taps) | (source == ABSENT)) ? ABSENT : 0);
}

FUNCTION void fetch(struct quad *quads, struct slab slab, struct factor_layout f,
                    GLOBAL const float *values, GLOBAL const uint32_t *sources, uint32_t across,
                    uint32_t depth)
{
    const uint32_t top = slab.along_depth ? across : depth,
                   left = slab.along_depth ? depth : across;
    if (slab.in_quads) {
        FOR_EACH_QUAD (slab) {
            const uint32_t at = index_in(f, sources, top + line, left + column);
            const struct quad zeros = {{0, 0, 0, 0}};
            quads[quad] = zeros;
            if (at != ABSENT)
                quads[quad] = *(GLOBAL const struct quad *)(values + at);
        }
        return;
    }
    FOR_EACH_QUAD (slab) {
        UNROLLED
        for (uint32_t i = 0; i < 4; i++) {
            const uint32_t at = index_in(f, sources, top + line, left + column + i);
            quads[quad].values[i] = at == ABSENT ? 0 : values[at];
        }
    }
}

FUNCTION void fill_exactly(struct slab slab, const struct quad *quads)
{
    FOR_EACH_QUAD (slab) {
        UNROLLED
        for (uint32_t i = 0; i < 4; i++)
            slab.values[place_in(slab, line, column + i)] = quads[quad].values[i];
    }
}

/* The rows, columns and depth say how much of the slabs is more than zeros. */
FUNCTION void multiply_exactly(float sums[OWN_ROWS][OWN_COLUMNS], struct slab a, struct slab b,
                               uint32_t rows, uint32_t columns, uint32_t depth)
{
    UNROLLED
    for (uint32_t first = 0; first < OWN_ROWS; first += 4) {
        if (OWN_ROW(first) >= rows || OWN_COLUMN(0) >= columns)
            return;
        for (uint32_t k = 0; k < depth && k < TILE_DEPTH; k += 2) {
            UNROLLED
            for (uint32_t i = first; i < first + 4; i++) {
                const float one = a.values[place_at(a, OWN_ROW(i), k)],
                            next = a.values[place_at(a, OWN_ROW(i), k + 1)];
                UNROLLED
                for (uint32_t j = 0; j < OWN_COLUMNS; j++)
                    sums[i][j] = sums[i][j] + one * b.values[place_at(b, OWN_COLUMN(j), k)] +
                                 next * b.values[place_at(b, OWN_COLUMN(j), k + 1)];
            }
        }
    }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
/* The same two in bfloat16, on the tensor cores. */
FUNCTION void fill_roughly(struct slab slab, const struct quad *quads)
{
    FOR_EACH_QUAD (slab) {
        const float *values = quads[quad].values;
        uint2 packed;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed.x) : "f"(values[1]), "f"(values[0]));
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed.y) : "f"(values[3]), "f"(values[2]));
        *(uint2 *)((short *)slab.values + place_in(slab, line, column)) = packed;
    }
}

/* 16 by 16 values, as four quarters: across first, then in depth. */
FUNCTION uint4 load_quarters(struct slab slab, uint32_t across, uint32_t depth)
{
    const uint32_t line = MEMBER % 8;
    across += MEMBER / 8 % 2 * 8 + (slab.along_depth ? line : 0);
    depth += MEMBER / 16 % 2 * 8 + (slab.along_depth ? 0 : line);
    const uint32_t from =
        __cvta_generic_to_shared((short *)slab.values + place_at(slab, across, depth));
    uint4 q;
#define LOAD_MATRICES(form)                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w)                               \
                 : "r"(from)                                                                \
                 : "memory")
    if (slab.along_depth)
        LOAD_MATRICES("");
    else
        LOAD_MATRICES(".trans");
    return q;
}

FUNCTION void multiply_quarters(float *upper, float *lower, uint4 a, uint32_t b, uint32_t deeper_b)
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b), "r"(deeper_b));
}

FUNCTION void multiply_roughly(float sums[OWN_ROWS][OWN_COLUMNS], struct slab a, struct slab b,
                               uint32_t rows, uint32_t columns, uint32_t depth)
{
    if (SQUARE_TOP >= rows || SQUARE_LEFT >= columns)
        return;
    UNROLLED
    for (uint32_t k = 0; k < TILE_DEPTH; k += 16) {
        const uint4 left = load_quarters(b, SQUARE_LEFT, k),
                    right = load_quarters(b, SQUARE_LEFT + 16, k);
        UNROLLED
        for (uint32_t i = 0; i < OWN_ROWS; i += 2) {
            const uint4 q = load_quarters(a, SQUARE_TOP + 8 * i, k);
            multiply_quarters(sums[i], sums[i + 1], q, left.x, left.z);
            multiply_quarters(sums[i] + 2, sums[i + 1] + 2, q, left.y, left.w);
            multiply_quarters(sums[i] + 4, sums[i + 1] + 4, q, right.x, right.z);
            multiply_quarters(sums[i] + 6, sums[i + 1] + 6, q, right.y, right.w);
        }
    }
}
#define IN_PRECISION(rough, verb, ...) \
    ((rough) ? verb##_roughly(__VA_ARGS__) : verb##_exactly(__VA_ARGS__))
#else
#define IN_PRECISION(rough, verb, ...) ((void)(rough), verb##_exactly(__VA_ARGS__))
#endif

/* The sums that a member has, so many columns at a time, and where they are in the result. */
#define FOR_EACH_SUM(columns_at_once)                                      \
    UNROLLED                                                               \
    for (uint32_t i = 0; i < OWN_ROWS && (TEAM_SIZE > 1 || i < rows); i++) \
        UNROLLED                                                           \
    for (uint32_t j = 0; j < OWN_COLUMNS; j += (columns_at_once))          \
        if ((OWN_ROW(i) < rows) & (OWN_COLUMN(j) < columns))
#define SUM_AT (OWN_ROW(i) * p.columns + OWN_COLUMN(j))

/* c[part][row][column]. Only the first factor has `sources`, and the second's array has the bias.
 */
FUNCTION void multiply(struct product_arguments p, GLOBAL const uint32_t *sources,
                       GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c,
                       struct slab a_slab, struct slab b_slab, int32_t rough)
{
    const uint32_t across = (p.columns + TILE_COLUMNS - 1) / TILE_COLUMNS,
                   down = (p.rows + TILE_ROWS - 1) / TILE_ROWS, part = THREAD / across / down,
                   top = THREAD / across % down * TILE_ROWS, left = THREAD % across * TILE_COLUMNS,
                   first = part * p.part_depth,
                   end = first + p.part_depth < p.depth ? first + p.part_depth : p.depth;
    const uint32_t rows = p.rows - top, columns = p.columns - left;
    float sums[OWN_ROWS][OWN_COLUMNS] = {{0}};
    c += p.to + (part * p.rows + top) * p.columns + left;
    if (p.add)
        FOR_EACH_SUM (1)
            sums[i][j] = c[SUM_AT];
    struct quad a_quads[TILE_ROWS * TILE_DEPTH / 4 / TEAM_SIZE],
        b_quads[TILE_COLUMNS * TILE_DEPTH / 4 / TEAM_SIZE];
    const struct divisor one = {1, 0, 0};
    p.b.positions = one; /* So that the compiler knows. */
    p.b.sources = 1;
    for (uint32_t k = first;; k += TILE_DEPTH) {
        if (k < end) {
            fetch(a_quads, a_slab, p.a, a, sources, top, k);
            fetch(b_quads, b_slab, p.b, b, 0, left, k);
        }
        if (k > first)
            IN_PRECISION(rough, multiply, sums, a_slab, b_slab, rows, columns,
                         end + TILE_DEPTH - k);
        if (k >= end)
            break;
        BARRIER();
        IN_PRECISION(rough, fill, a_slab, a_quads);
        IN_PRECISION(rough, fill, b_slab, b_quads);
        BARRIER();
    }
    if (p.bias != ABSENT)
        FOR_EACH_SUM (1)
            sums[i][j] += b[p.bias + left + OWN_COLUMN(j)];
    if (p.columns % 2) {
        FOR_EACH_SUM (1)
            c[SUM_AT] = sums[i][j];
        return;
    }
    FOR_EACH_SUM (2) {
        const struct pair sum = {sums[i][j], sums[i][j + 1]};
        *(GLOBAL struct pair *)(c + SUM_AT) = sum;
    }
}

/* Named as in BLAS, by which factors are transposed. */
#define SLAB_ROOM(name, side) \
    SHARED float name[(side) * (TILE_DEPTH + SLAB_PADDING)] __attribute__((aligned(16)))
#define PRODUCT(name, a_is_transposed, b_is_transposed, rough)                     \
    KERNEL TWO_AT_ONCE name(uint32_t count, struct product_arguments p,            \
                            GLOBAL const uint32_t *sources, GLOBAL const float *a, \
                            GLOBAL const float *b, GLOBAL float *c)                \
    {                                                                              \
        SLAB_ROOM(a_room, TILE_ROWS);                                              \
        SLAB_ROOM(b_room, TILE_COLUMNS);                                           \
        struct slab a_slab = {a_room, TILE_ROWS, !(a_is_transposed), 0},           \
                    b_slab = {b_room, TILE_COLUMNS, b_is_transposed, 0};           \
        (void)count; /* A team is a whole group. */                                \
        if (p.a.width.value % 4 || p.b.width.value % 4) {                          \
            multiply(p, sources, a, b, c, a_slab, b_slab, rough);                  \
        } else {                                                                   \
            a_slab.in_quads = b_slab.in_quads = 1;                                 \
            multiply(p, sources, a, b, c, a_slab, b_slab, rough);                  \
        }                                                                          \
    }

PRODUCT(exact_nn, 0, 0, 0)
PRODUCT(exact_nt, 0, 1, 0)
PRODUCT(exact_tn, 1, 0, 0)
PRODUCT(rough_nn, 0, 0, 1)
PRODUCT(rough_nt, 0, 1, 1)
PRODUCT(rough_tn, 1, 0, 1)
