/* What differs between instruction sets. The build defines KERNEL_SET and LANES for each. */
#pragma once

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define JOIN_EXPANDED(first, second) first##_##second
#define JOIN(first, second) JOIN_EXPANDED(first, second)

/* A symbol's name in the set being compiled: EXPORTED(matrix) is avx2_matrix, for one. */
#define EXPORTED(name) JOIN(KERNEL_SET, name)

/* Loops over register tiles must vanish, or the tiles would live in memory. With a sanitizer they
 * do anyway, and unrolling its checks would take minutes to compile. */
#if defined(SANITIZED)
#define INLINE static inline __attribute__((unused))
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 20")
#endif

#define VECTORS_PER_BLOCK (BLOCK / LANES)

/* A product's tile. Six rows of this many vectors, with a row of b and a value of a, fill the
 * register file. */
#define MAX_VECTORS (LANES == 16 ? 4 : 2)
#define MAX_ROWS(vectors) (2 * (vectors) > MAX_VECTORS ? 6 : 8)

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t integers __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef uint8_t narrow_integers __attribute__((vector_size(LANES)));

/* Where the vectors of one row of a blocked matrix lie. */
INLINE size_t vector_offset(size_t index, size_t stride)
{
    return index / VECTORS_PER_BLOCK * stride + index % VECTORS_PER_BLOCK * LANES;
}

/* Cuts work into even tiles (16 as 6, 5, 5), since one of 1 or 2 would wait on its own sums. */
INLINE size_t next_even_share(size_t left, size_t most)
{
    return left >= 3 * most ? most : divide_up(left, divide_up(left, most));
}

INLINE vector load(const float *from)
{
    return *(const vector *)from;
}

INLINE void store(float *to, vector value)
{
    *(vector *)to = value;
}

INLINE void store_or_add(float *to, vector value, bool add)
{
    store(to, add ? load(to) + value : value);
}

/* Stores past the cache, which spares reading each line first. end_streams() must follow. */
INLINE void stream(float *to, vector value)
{
#if defined(__AVX512F__) && LANES == 16
    _mm512_stream_ps(to, value);
#elif defined(__AVX2__) && LANES == 8
    _mm256_stream_ps(to, value);
#else
    store(to, value);
#endif
}

INLINE void end_streams(void)
{
#if defined(__AVX2__)
    _mm_sfence();
#endif
}

INLINE vector splat(float value)
{
    return value - (vector){0};
}

/* Like splat(*from), but keeps any bits as they are. */
INLINE vector broadcast(const float *from)
{
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (vector)((words){0} + bits);
}

INLINE vector choose(integers condition, vector yes, vector no)
{
    return (vector)((condition & (integers)yes) | (~condition & (integers)no));
}

/* GCC 12 takes the plain forms of the next six apart lane by lane, or into several instructions.
 */
#if defined(__AVX512F__) && LANES == 16

INLINE vector larger(vector a, vector b)
{
    return _mm512_max_ps(a, b);
}

INLINE vector smaller(vector a, vector b)
{
    return _mm512_min_ps(a, b);
}

INLINE vector square_root(vector x)
{
    return _mm512_sqrt_ps(x);
}

INLINE vector as_floats(integers x)
{
    return _mm512_cvtepi32_ps((__m512i)x);
}

INLINE integers load_bytes(const uint8_t *from)
{
    return (integers)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE void store_bytes(uint8_t *to, integers value)
{
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)value));
}

#elif defined(__AVX2__) && LANES == 8

INLINE vector larger(vector a, vector b)
{
    return _mm256_max_ps(a, b);
}

INLINE vector smaller(vector a, vector b)
{
    return _mm256_min_ps(a, b);
}

INLINE vector square_root(vector x)
{
    return _mm256_sqrt_ps(x);
}

INLINE vector as_floats(integers x)
{
    return _mm256_cvtepi32_ps((__m256i)x);
}

INLINE integers load_bytes(const uint8_t *from)
{
    return (integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

INLINE void store_bytes(uint8_t *to, integers value)
{
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                     _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(halves, halves));
}

#else

/* Both give b if either is NaN. */
INLINE vector larger(vector a, vector b)
{
    return choose(a > b, a, b);
}

INLINE vector smaller(vector a, vector b)
{
    return choose(a < b, a, b);
}

#if defined(__clang__) || __GNUC__ >= 9
#define CONVERT __builtin_convertvector
#else
#define CONVERT(from, type)             \
    __extension__({                     \
        type lanes = {0};               \
        UNROLL                          \
        for (int i = 0; i < LANES; i++) \
            lanes[i] = (from)[i];       \
        lanes;                          \
    })
#endif

INLINE vector square_root(vector x)
{
    for (size_t lane = 0; lane < LANES; lane++)
        x[lane] = sqrtf(x[lane]);
    return x;
}

INLINE vector as_floats(integers x)
{
    return CONVERT(x, vector);
}

INLINE integers load_bytes(const uint8_t *from)
{
    return CONVERT(*(const narrow_integers *)from, integers);
}

INLINE void store_bytes(uint8_t *to, integers value)
{
    *(narrow_integers *)to = CONVERT(value, narrow_integers);
}

#endif

/* Max pooling's largest value so far, and where it came from. */
struct winner {
    vector value;
    integers choice;
};

INLINE struct winner no_winner(float floor)
{
    return (struct winner){splat(floor), (integers){0} + NO_CHOICE};
}

/* The first of equals wins, as in PyTorch. */
INLINE struct winner contest(struct winner winner, vector value, int32_t choice)
{
    const integers better = value > winner.value;
    return (struct winner){larger(winner.value, value),
                           (better & choice) | (~better & winner.choice)};
}
