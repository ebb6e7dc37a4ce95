/* Kernels that treat each channel on its own: batch norm, residual sums and activations. */
#include <string.h>

#include "kernels/curves.h"

/* Some slabs are summed in single precision, and those sums in double, so long planes stay
 * accurate. */
struct slab_sums {
    vector plain[VECTORS_PER_BLOCK], weighted[VECTORS_PER_BLOCK];
};

INLINE size_t slabs_at_once(struct plane plane)
{
    return divide_up(64, plane.rows_are_apart ? 1 : plane.rows);
}

/* Leaves zeros in the parts. */
INLINE void add_parts(struct channel_sums *sums, struct slab_sums *parts, struct plane plane)
{
    for (size_t own = 0; own < (plane.rows_are_apart ? plane.rows : 1); own++) {
        float plain[BLOCK], weighted[BLOCK];
        memcpy(plain, parts[own].plain, sizeof plain);
        memcpy(weighted, parts[own].weighted, sizeof weighted);
        parts[own] = (struct slab_sums){0};
        for (size_t i = 0; i < BLOCK; i++) {
            sums[own].plain[i] += plain[i];
            sums[own].weighted[i] += weighted[i];
        }
    }
}

/* In `count` slabs. A row's sums and map have the index `own`. */
#define FOR_EACH_ROW(at, own, first, count, plane)                                             \
    for (size_t slab = (first), last = min_size(slab + (count), (plane).slabs); slab < last;   \
         slab++)                                                                               \
        for (size_t(at) = slab * (plane).stride, end = (at) + (plane).rows * BLOCK, (own) = 0; \
             (at) < end; (at) += BLOCK, (own) += (plane).rows_are_apart)

/* So that the compiler knows, and keeps the one map and its sums in registers. */
INLINE struct plane together(struct plane plane)
{
    plane.rows_are_apart = false;
    return plane;
}

/* By now a large plane has left the cache. */
INLINE void fetch_ahead(const float *at)
{
    __builtin_prefetch(at + 64 * BLOCK, 0, 2);
}

INLINE void moments_with(struct channel_sums *sums, struct slab_sums *parts, const float *x,
                         const float *pivots, struct plane plane)
{
    for (size_t first = 0, count = slabs_at_once(plane); first < plane.slabs; first += count) {
        FOR_EACH_ROW (at, own, first, count, plane) {
            fetch_ahead(x + at);
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                vector distance = load(x + at + v * LANES) - load(pivots + own * BLOCK + v * LANES);
                parts[own].plain[v] += distance;
                parts[own].weighted[v] += distance * distance;
            }
        }
        add_parts(sums, parts, plane);
    }
}

static void moments(struct channel_sums *sums, const float *x, const float *pivots,
                    struct plane plane)
{
    if (plane.rows_are_apart)
        moments_with(sums, (struct slab_sums[MAX_ROWS_APART]){0}, x, pivots, plane);
    else
        moments_with(sums, &(struct slab_sums){0}, x, pivots, together(plane));
}

INLINE vector centred(const struct channel_map *map, size_t at, size_t lane)
{
    return load(map->x + at + lane) - load(map->mean + lane);
}

INLINE vector normalized(const struct channel_map *map, size_t at, size_t lane)
{
    return centred(map, at, lane) * load(map->scale + lane) + load(map->shift + lane);
}

INLINE vector mapped(const struct channel_map *map, size_t at, size_t lane)
{
    const vector z = normalized(map, at, lane);
    return map->residual ? z + load(map->residual + at + lane) : z;
}

INLINE void apply_with(float *y, const struct channel_map *maps, struct plane plane,
                       enum activation activation)
{
    const size_t cached_rows = 40000; /* A larger plane would not stay until it is read. */
    const bool streams = y != maps->x && plane.slabs * plane.rows > cached_rows;
    FOR_EACH_ROW (at, own, 0, plane.slabs, plane) {
        const struct channel_map *map = maps + own;
        fetch_ahead(map->x + at);
        if (!streams)
            fetch_ahead(y + at);
        UNROLL
        for (size_t lane = 0; lane < BLOCK; lane += LANES) {
            const vector value =
                activate(mapped(map, at, lane), activation, load(map->alpha + lane), map->beta);
            if (streams)
                stream(y + at + lane, value);
            else
                store(y + at + lane, value);
        }
    }
    if (streams)
        end_streams();
}

/* A private copy of the map can stay in registers across the stores. */
static void apply(float *y, const struct channel_map *maps, struct plane plane)
{
    if (plane.rows_are_apart || maps->activation > ROUGH_GELU) {
        apply_with(y, maps, plane, maps->activation);
        return;
    }
    const struct channel_map map = *maps;
    UNROLL
    for (int constant = IDENTITY; constant <= ROUGH_GELU; constant++)
        if ((int)map.activation == constant)
            apply_with(y, &map, together(plane), (enum activation)constant);
}

INLINE void differentiate_with(struct channel_sums *sums, struct slab_sums *parts, float *dy,
                               const struct channel_map *maps, struct plane plane,
                               enum activation activation)
{
    for (size_t first = 0, count = slabs_at_once(plane); first < plane.slabs; first += count) {
        FOR_EACH_ROW (at, own, first, count, plane) {
            const struct channel_map *map = maps + own;
            fetch_ahead(dy + at);
            fetch_ahead(map->x + at);
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                size_t lane = v * LANES;
                const vector z = mapped(map, at, lane), given = load(dy + at + lane),
                             dz = times_slope(given, z, activation, load(map->alpha + lane),
                                              map->beta);
                parts[own].plain[v] += dz;
                parts[own].weighted[v] += activation == PRELU ? given * smaller(splat(0), z)
                                                              : dz * centred(map, at, lane);
                if (activation != IDENTITY)
                    store(dy + at + lane, dz);
            }
        }
        add_parts(sums, parts, plane);
    }
}

static void differentiate(struct channel_sums *sums, float *dy, const struct channel_map *maps,
                          struct plane plane)
{
    if (plane.rows_are_apart || maps->activation > ROUGH_GELU) {
        differentiate_with(sums, (struct slab_sums[MAX_ROWS_APART]){0}, dy, maps, plane,
                           maps->activation);
        return;
    }
    const struct channel_map map = *maps;
    UNROLL
    for (int constant = IDENTITY; constant <= ROUGH_GELU; constant++)
        if ((int)map.activation == constant)
            differentiate_with(sums, &(struct slab_sums){0}, dy, &map, together(plane),
                               (enum activation)constant);
}

INLINE void correct(float *dx, const float *dy, const struct channel_map *maps, bool add,
                    struct plane plane)
{
    FOR_EACH_ROW (at, own, 0, plane.slabs, plane) {
        const struct channel_map *map = maps + own;
        fetch_ahead(dy + at);
        fetch_ahead(map->x + at);
        UNROLL
        for (size_t lane = 0; lane < BLOCK; lane += LANES)
            store_or_add(dx + at + lane,
                         load(dy + at + lane) * load(map->alpha + lane) + normalized(map, at, lane),
                         add);
    }
}

static void batch_norm_backward(float *dx, const float *dy, const struct channel_map *maps,
                                bool add, struct plane plane)
{
    const struct channel_map map = *maps;
    if (plane.rows_are_apart)
        correct(dx, dy, maps, add, plane);
    else
        correct(dx, dy, &map, add, together(plane));
}

const struct channel_kernels EXPORTED(channel) = {
    .moments = moments,
    .apply = apply,
    .differentiate = differentiate,
    .batch_norm_backward = batch_norm_backward,
};
