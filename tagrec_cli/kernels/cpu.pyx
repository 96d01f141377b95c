"""Detection of the instruction sets that this processor supports."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define HAS_AVX2 0
    #endif
    """
    bint HAS_AVX2


def has_avx2():
    """Return whether this processor supports both AVX2 and FMA."""
    return HAS_AVX2
