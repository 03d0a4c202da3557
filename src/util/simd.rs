//! 16-lane `f32` SIMD, with runtime dispatch to AVX-512, AVX2 or auto-vectorized portable code.

use std::array;

use serde::{Deserialize, Serialize};

/// The number of `f32` lanes in a vector, on every backend.
pub(crate) const LANES: usize = 16;

/// Calls a generic function with each SIMD backend that this CPU supports.
#[cfg(test)]
macro_rules! for_each_simd_backend {
    ($check:ident) => {
        $check($crate::util::simd::Portable);
        #[cfg(target_arch = "x86_64")]
        {
            use $crate::util::simd::x86::{Avx2, Avx512};
            Avx2::detect().into_iter().for_each($check);
            Avx512::detect().into_iter().for_each($check);
        }
    };
}
#[cfg(test)]
pub(crate) use for_each_simd_backend;

/// The in-memory form of a vector, aligned to one cache line.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(C, align(64))]
pub(crate) struct F32x16(pub [f32; LANES]);

// SAFETY: the size equals the alignment, so there is no padding, and every bit pattern is valid.
unsafe impl bytemuck::Zeroable for F32x16 {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for F32x16 {}

/// A computation that is generic over the SIMD backend.
pub(crate) trait SimdKernel: Sized {
    /// Must be `#[inline(always)]`, as must its callees, to inherit the backend's target features.
    fn run<S: SimdBackend>(self, simd: S);

    /// Runs the kernel on the widest backend that this CPU supports.
    fn dispatch(self) {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = x86::Avx512::detect() {
            // SAFETY: `detect` found the required CPU features.
            return unsafe { simd.run(self) };
        } else if let Some(simd) = x86::Avx2::detect() {
            // SAFETY: as above.
            return unsafe { simd.run(self) };
        }
        self.run(Portable);
    }
}

/// Auto-vectorizes `kernel` for the widest supported backend. It must be `#[inline(always)]`.
pub(crate) fn dispatch_simd(kernel: impl FnOnce()) {
    struct ClosureKernel<F>(F);
    impl<F: FnOnce()> SimdKernel for ClosureKernel<F> {
        #[inline(always)]
        fn run<S: SimdBackend>(self, _: S) {
            (self.0)();
        }
    }
    ClosureKernel(kernel).dispatch();
}

/// Whether this CPU supports AVX2 and FMA, so that dispatch does not select [`Portable`].
pub(crate) fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return x86::Avx2::detect().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Vector operations for one instruction set. A value of the type proves that the CPU supports it.
pub(crate) trait SimdBackend: Copy {
    type Vector: Copy;
    /// The number of vectors that fit in the register file.
    const REGISTER_COUNT: usize;

    fn load(self, values: &F32x16) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> F32x16;
    fn splat(self, value: f32) -> Self::Vector;
    /// Converts `bytes` to `f32` and subtracts `zero_point`.
    fn widen(self, bytes: &[u8; LANES], zero_point: Self::Vector) -> Self::Vector;
    /// Adds `zero_point`, rounds, and saturates to `u8`.
    fn narrow(self, vector: Self::Vector, zero_point: Self::Vector) -> [u8; LANES];
    /// `a * b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The horizontal sum of all lanes.
    fn sum(self, vector: Self::Vector) -> f32;
    /// PReLU: `slope * x` in the lanes where `x` is negative, otherwise `x`.
    fn prelu(self, x: Self::Vector, slope: Self::Vector) -> Self::Vector;
}

/// Scalar loops, which the compiler auto-vectorizes to NEON or SSE2.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl SimdBackend for Portable {
    type Vector = [f32; LANES];
    const REGISTER_COUNT: usize = 8;

    #[inline(always)]
    fn load(self, values: &F32x16) -> Self::Vector {
        values.0
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector) -> F32x16 {
        F32x16(vector)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [value; LANES]
    }

    #[inline(always)]
    fn widen(self, bytes: &[u8; LANES], zero_point: Self::Vector) -> Self::Vector {
        array::from_fn(|i| f32::from(bytes[i]) - zero_point[i])
    }

    #[inline(always)]
    fn narrow(self, vector: Self::Vector, zero_point: Self::Vector) -> [u8; LANES] {
        // Adding 2^23 puts the rounded value in the low mantissa bits. `round` does not vectorize.
        const ROUNDING_BIAS: f32 = (1 << 23) as f32;
        array::from_fn(|i| {
            ((vector[i] + zero_point[i]).clamp(0.0, 255.0) + ROUNDING_BIAS).to_bits() as u8
        })
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        array::from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        array::from_fn(|i| a[i].max(b[i]))
    }

    #[inline(always)]
    fn sum(self, vector: Self::Vector) -> f32 {
        let partial_sum = |i: usize| (vector[i] + vector[i + 8]) + (vector[i + 4] + vector[i + 12]);
        (partial_sum(0) + partial_sum(2)) + (partial_sum(1) + partial_sum(3))
    }

    #[inline(always)]
    fn prelu(self, x: Self::Vector, slope: Self::Vector) -> Self::Vector {
        array::from_fn(|i| if x[i] < 0.0 { slope[i] * x[i] } else { x[i] })
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{F32x16, LANES, SimdBackend, SimdKernel};

    /// Implements [`SimdBackend`]. Each body's only safety requirement is the instruction set.
    macro_rules! impl_simd_backend {
        ($backend:ident, $vector:ty, $register_count:literal, $(fn $name:ident($($arg:ident: $arg_type:ty),*) -> $result:ty $body:block)*) => {
            impl SimdBackend for $backend {
                type Vector = $vector;
                const REGISTER_COUNT: usize = $register_count;
                $(
                    #[inline(always)]
                    fn $name(self, $($arg: $arg_type),*) -> $result {
                        // SAFETY: `self` comes only from `detect`, which found the CPU features,
                        // and the transmutes are between plain-old-data types of equal size.
                        unsafe { $body }
                    }
                )*
            }
        };
    }

    #[derive(Clone, Copy)]
    pub struct Avx512(());

    impl Avx512 {
        pub fn detect() -> Option<Self> {
            is_x86_feature_detected!("avx512f").then_some(Self(()))
        }

        #[target_feature(enable = "avx512f")]
        pub(super) fn run(self, kernel: impl SimdKernel) {
            kernel.run(self);
        }
    }

    impl_simd_backend! { Avx512, __m512, 32,
        fn load(values: &F32x16) -> __m512 {
            transmute::<F32x16, __m512>(*values)
        }
        fn store(vector: __m512) -> F32x16 {
            transmute::<__m512, F32x16>(vector)
        }
        fn splat(value: f32) -> __m512 {
            _mm512_set1_ps(value)
        }
        fn widen(bytes: &[u8; LANES], zero_point: __m512) -> __m512 {
            let bytes = transmute::<[u8; LANES], __m128i>(*bytes);
            _mm512_sub_ps(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes)), zero_point)
        }
        fn narrow(vector: __m512, zero_point: __m512) -> [u8; LANES] {
            let non_negative = _mm512_max_ps(_mm512_add_ps(vector, zero_point), _mm512_setzero_ps());
            transmute::<__m128i, [u8; LANES]>(_mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(non_negative)))
        }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 {
            _mm512_fmadd_ps(a, b, c)
        }
        fn max(a: __m512, b: __m512) -> __m512 {
            _mm512_max_ps(a, b)
        }
        fn sum(vector: __m512) -> f32 {
            _mm512_reduce_add_ps(vector)
        }
        fn prelu(x: __m512, slope: __m512) -> __m512 {
            _mm512_mask_mul_ps(x, _mm512_cmplt_ps_mask(x, _mm512_setzero_ps()), x, slope)
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        pub fn detect() -> Option<Self> {
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"))
                .then_some(Self(()))
        }

        #[target_feature(enable = "avx2,fma")]
        pub(super) fn run(self, kernel: impl SimdKernel) {
            kernel.run(self);
        }
    }

    type M256x2 = [__m256; 2];

    impl_simd_backend! { Avx2, M256x2, 8,
        fn load(values: &F32x16) -> M256x2 {
            transmute::<F32x16, M256x2>(*values)
        }
        fn store(vector: M256x2) -> F32x16 {
            transmute::<M256x2, F32x16>(vector)
        }
        fn splat(value: f32) -> M256x2 {
            [_mm256_set1_ps(value); 2]
        }
        fn widen(bytes: &[u8; LANES], zero_point: M256x2) -> M256x2 {
            let [low, high] = transmute::<[u8; LANES], [i64; 2]>(*bytes);
            let low = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(low)));
            let high = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(high)));
            [_mm256_sub_ps(low, zero_point[0]), _mm256_sub_ps(high, zero_point[1])]
        }
        fn narrow(vector: M256x2, zero_point: M256x2) -> [u8; LANES] {
            let low = _mm256_cvtps_epi32(_mm256_add_ps(vector[0], zero_point[0]));
            let high = _mm256_cvtps_epi32(_mm256_add_ps(vector[1], zero_point[1]));
            // The pack instruction interleaves 128-bit halves; the shuffle restores the lane order.
            let words = _mm256_packs_epi32(low, high);
            let halves = (_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            let bytes = _mm_shuffle_epi32::<0b11_01_10_00>(_mm_packus_epi16(halves.0, halves.1));
            transmute::<__m128i, [u8; LANES]>(bytes)
        }
        fn mul_add(a: M256x2, b: M256x2, c: M256x2) -> M256x2 {
            [_mm256_fmadd_ps(a[0], b[0], c[0]), _mm256_fmadd_ps(a[1], b[1], c[1])]
        }
        fn max(a: M256x2, b: M256x2) -> M256x2 {
            [_mm256_max_ps(a[0], b[0]), _mm256_max_ps(a[1], b[1])]
        }
        fn sum(vector: M256x2) -> f32 {
            let sum_x8 = _mm256_add_ps(vector[0], vector[1]);
            let sum_x4 = _mm_add_ps(_mm256_castps256_ps128(sum_x8), _mm256_extractf128_ps::<1>(sum_x8));
            let [a, b, c, d] = transmute::<__m128, [f32; 4]>(sum_x4);
            (a + c) + (b + d)
        }
        fn prelu(x: M256x2, slope: M256x2) -> M256x2 {
            [
                _mm256_blendv_ps(x[0], _mm256_mul_ps(x[0], slope[0]), x[0]),
                _mm256_blendv_ps(x[1], _mm256_mul_ps(x[1], slope[1]), x[1]),
            ]
        }
    }
}
