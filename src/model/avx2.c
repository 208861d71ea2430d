/* The kernels for AVX2, FMA and F16C. The Makefile turns those on for this file alone. */
#include <immintrin.h>

#include "model/vector.h"

INLINE floats fused(floats a, floats b, floats c)
{
	return _mm256_fmadd_ps(a, b, c);
}

INLINE floats load_halves(const char *from)
{
	return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

#include "model/arithmetic.h"

const struct kernels avx2_kernels = {"avx2", multiply, normalise, attend, sample};
