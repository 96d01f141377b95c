/* A SIMD vector type of the widest size that this build allows, and operations on it. Cython cannot
   express either. */
#pragma once
#include <stdint.h>

#ifdef __AVX2__
#define LANES 8
#else
#define LANES 4
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));

#define INLINE inline __attribute__((always_inline))
#define inline_void INLINE void
#define load(address) (*(vec *)(address))
#define store(address, value) (load(address) = (value))
#define splat(x) ((float)(x) - (vec){0})
#define prefetch(address) __builtin_prefetch(address)

/* Call an inlined `function` with the row `width` as its first argument. Common widths are passed
   as compile-time constants, so that the loops unroll.

   `dispatch_width` specializes the usual factor counts. `dispatch_all_widths` specializes every
   multiple of 8 up to 72, at the cost of more code. It suits rows that also hold a bias. */
#define IF_WIDTH(constant, function, width, ...) \
    width == constant ? function(constant, __VA_ARGS__):
#define dispatch_width(function, width, ...)     \
    (IF_WIDTH(16, function, width, __VA_ARGS__)  \
     IF_WIDTH(24, function, width, __VA_ARGS__)  \
     IF_WIDTH(32, function, width, __VA_ARGS__)  \
     IF_WIDTH(64, function, width, __VA_ARGS__)  \
     function(width, __VA_ARGS__))
#define dispatch_all_widths(...) \
    (IF_WIDTH(8, __VA_ARGS__)    \
     IF_WIDTH(40, __VA_ARGS__)   \
     IF_WIDTH(48, __VA_ARGS__)   \
     IF_WIDTH(56, __VA_ARGS__)   \
     IF_WIDTH(72, __VA_ARGS__)   \
     dispatch_width(__VA_ARGS__))

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

/* Horizontal sums. `sum_lanes` adds the lanes of one vector. `sum_lanes_batch` takes LANES vectors,
   and lane k of its result is the sum of the lanes of v[k]. */
#if LANES == 8
#define ADD_PAIRS(a, b) \
    (SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14) + SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15))
static INLINE vec sum_lanes_batch(const vec *v) {
    vec a = ADD_PAIRS(v[0], v[1]);
    vec b = ADD_PAIRS(v[2], v[3]);
    vec c = ADD_PAIRS(v[4], v[5]);
    vec d = ADD_PAIRS(v[6], v[7]);
    vec low = ADD_PAIRS(a, b);
    vec high = ADD_PAIRS(c, d);
    return SHUFFLE(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
           SHUFFLE(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}
static INLINE float sum_lanes(vec v) {
    v += SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
    v += SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6);
    return v[0] + v[2];
}
#else
#define ADD_PAIRS(a, b) (SHUFFLE(a, b, 0, 2, 4, 6) + SHUFFLE(a, b, 1, 3, 5, 7))
static INLINE vec sum_lanes_batch(const vec *v) {
    vec low = ADD_PAIRS(v[0], v[1]);
    vec high = ADD_PAIRS(v[2], v[3]);
    return ADD_PAIRS(low, high);
}
static INLINE float sum_lanes(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#endif

/* Return the lane-wise maximum of `a` and `b`. A NaN in `a` is propagated. */
static INLINE vec maximum(vec a, vec b) {
#if LANES == 8
    return __builtin_ia32_maxps256(b, a);
#else
    return (vec)(((a < b) & (ivec)b) | (~(a < b) & (ivec)a));
#endif
}

/* Return nonzero if any lane of `v` is at least 0. */
static INLINE int has_nonnegative_lane(vec v) {
#if LANES == 8
    return __builtin_ia32_movmskps256((vec)(v >= 0.f));
#else
    ivec lanes = v >= 0.f;
    return lanes[0] | lanes[1] | lanes[2] | lanes[3];
#endif
}

/* Return a mask whose bit k is set if lane k of `a` exceeds that of `b`. */
static INLINE uint64_t compare_lanes(vec a, vec b) {
#if LANES == 8
    return __builtin_ia32_movmskps256((vec)(a > b));
#else
    ivec bits = (a > b) & (ivec){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

/* Load LANES 32-bit words, and return the bfloat16 values in their low or their high halves. */
typedef uint32_t uvec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
static INLINE vec load_low_halves(const uint32_t *words) { return (vec)(*(uvec *)words << 16); }
static INLINE vec load_high_halves(const uint32_t *words) {
    return (vec)(*(uvec *)words & 0xFFFF0000u);
}

/* Return e^x to about six digits, for x in [-80, 80]. With x log2(e) = n + f for an integer n, the
   result is 2^n times a polynomial approximation of 2^f. */
static INLINE vec approximate_exp(vec x) {
    vec exponent = x * 1.44269504f;
    /* Adding 1.5 * 2^23 rounds to the integer n, and leaves it in the low bits. */
    vec shifted = exponent + 12582912.f;
    vec f = exponent - (shifted - 12582912.f);
    vec polynomial = 1.f + f * (.69314718f + f * (.24022265f + f * (.05550327f +
                     f * (.00967127f + f * .00134004f))));
    return (vec)((ivec)polynomial + ((ivec)shifted << 23));
}

/* Clamp each lane of `x` to [-limit, limit]. */
static INLINE vec clamp(vec x, float limit) {
    return -maximum(-maximum(x, splat(-limit)), splat(-limit));
}

static INLINE vec sigmoid(vec x) { return 1.f / (1.f + approximate_exp(-clamp(x, 30))); }

/* Return 64 pseudorandom bits for `counter`. This is a counter-based random number generator. */
static INLINE uint64_t hash_counter(uint64_t counter) {
    uint64_t x = counter * 0x9E3779B97F4A7C15ull;
    __uint128_t product = (__uint128_t)x * (x ^ 0xE7037ED1A0B428DBull);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}
