/* Kernels that treat each channel on its own: batch norm, residual sums and activations. */
#include <string.h>

#include "kernels/curves.h"

/* A slab is summed in single precision and the slabs in double, so long planes stay accurate. */
struct slab_sums {
    vector plain[VECTORS_PER_BLOCK], weighted[VECTORS_PER_BLOCK];
};

INLINE void add_slab(struct channel_sums *sums, struct slab_sums slab)
{
    float plain[BLOCK], weighted[BLOCK];
    memcpy(plain, slab.plain, sizeof plain);
    memcpy(weighted, slab.weighted, sizeof weighted);
    for (size_t i = 0; i < BLOCK; i++) {
        sums->plain[i] += plain[i];
        sums->weighted[i] += weighted[i];
    }
}

#define FOR_EACH_ROW(at, slab, plane)                                                         \
    for (size_t(at) = (slab) * (plane).stride, end = (at) + (plane).rows * BLOCK; (at) < end; \
         (at) += BLOCK)

static void moments(struct channel_sums *sums, const float *x, const float *pivot,
                    struct plane plane)
{
    *sums = (struct channel_sums){0};
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        struct slab_sums partial = {0};
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                vector distance = load(x + at + v * LANES) - load(pivot + v * LANES);
                partial.plain[v] += distance;
                partial.weighted[v] += distance * distance;
            }
        }
        add_slab(sums, partial);
    }
}

INLINE vector centred(const struct channel_map *map, size_t at, size_t lane)
{
    return load(map->x + at + lane) - load(map->mean + lane);
}

INLINE vector mapped(const struct channel_map *map, size_t at, size_t lane)
{
    vector z = centred(map, at, lane) * load(map->scale + lane) + load(map->shift + lane);
    return map->residual ? z + load(map->residual + at + lane) : z;
}

/* A private copy of the map can stay in registers across the stores. */
INLINE void apply_with(float *y, const struct channel_map *shared, struct plane plane,
                       enum activation activation)
{
    const struct channel_map map = *shared;
    const size_t cached_rows = 40000; /* A larger plane would not stay until it is read. */
    const bool streams = y != map.x && plane.slabs * plane.rows > cached_rows;
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t lane = 0; lane < BLOCK; lane += LANES) {
                const vector value =
                    activate(mapped(&map, at, lane), activation, load(map.alpha + lane), map.beta);
                if (streams)
                    stream(y + at + lane, value);
                else
                    store(y + at + lane, value);
            }
        }
    }
    if (streams)
        end_streams();
}

static void apply(float *y, const struct channel_map *map, struct plane plane)
{
    UNROLL
    for (int constant = IDENTITY; constant <= ROUGH_GELU; constant++)
        if ((int)map->activation == constant)
            apply_with(y, map, plane, (enum activation)constant);
    if (map->activation > ROUGH_GELU)
        apply_with(y, map, plane, map->activation);
}

INLINE void differentiate_with(struct channel_sums *sums, float *dy,
                               const struct channel_map *shared, struct plane plane,
                               enum activation activation)
{
    const struct channel_map map = *shared;
    const size_t ahead = 1024; /* By now a large plane has left the cache. */
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        struct slab_sums partial = {0};
        FOR_EACH_ROW (at, slab, plane) {
            __builtin_prefetch(dy + at + ahead, 0, 2);
            __builtin_prefetch(map.x + at + ahead, 0, 2);
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                size_t lane = v * LANES;
                const vector z = mapped(&map, at, lane), given = load(dy + at + lane),
                             dz = times_slope(given, z, activation, load(map.alpha + lane),
                                              map.beta);
                partial.plain[v] += dz;
                partial.weighted[v] += activation == PRELU ? given * smaller(splat(0), z)
                                                           : dz * centred(&map, at, lane);
                if (activation != IDENTITY)
                    store(dy + at + lane, dz);
            }
        }
        add_slab(sums, partial);
    }
}

static void differentiate(struct channel_sums *sums, float *dy, const struct channel_map *map,
                          struct plane plane)
{
    *sums = (struct channel_sums){0};
    UNROLL
    for (int constant = IDENTITY; constant <= ROUGH_GELU; constant++)
        if ((int)map->activation == constant)
            differentiate_with(sums, dy, map, plane, (enum activation)constant);
    if (map->activation > ROUGH_GELU)
        differentiate_with(sums, dy, map, plane, map->activation);
}

static void batch_norm_backward(float *dx, const float *dy, const float *factor,
                                const struct channel_map *map, bool add, struct plane plane)
{
    struct channel_map copy = *map;
    copy.residual = NULL;
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t lane = 0; lane < BLOCK; lane += LANES)
                store_or_add(dx + at + lane,
                             load(dy + at + lane) * load(factor + lane) + mapped(&copy, at, lane),
                             add);
        }
    }
}

const struct channel_kernels EXPORTED(channel) = {
    .moments = moments,
    .apply = apply,
    .differentiate = differentiate,
    .batch_norm_backward = batch_norm_backward,
};
