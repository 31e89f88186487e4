// Normalization of [outer, channels, inner]. A block takes one of the `shares` shares of one channel. One kernel
// leaves each share's two sums in `sums`, and the next adds those up and uses them. Sums are in double precision.

#include "blocks.cuh"

#define SIZES Index outer, Index channels, Index inner, Index shares
#define CHANNEL (item / shares)
#define LEADS_CHANNEL (item % shares == 0 && threadIdx.x == 0)
// Goes through the elements of this block's share. `at` is an element's place in the whole tensor.
#define FOR_SHARE(at)                                                                                  \
    for (Index j = item % shares * blockDim.x + threadIdx.x, at;                                       \
         j < outer * inner && (at = (j / inner * (channels - 1) + CHANNEL) * inner + j, true); j += shares * blockDim.x)

// Adds up each thread's two sums, and writes the block's.
__device__ void leave(double first, double second, double* pair) {
    first = sum_in_block(first), second = sum_in_block(second);
    if (threadIdx.x == 0) pair[0] = first, pair[1] = second;
}

__device__ double total_of(const double* sums, Index shares) {
    double total = 0;
#pragma unroll 1
    for (Index share = 0; share < shares; share++) total += sums[2 * share];
    return total;
}

// The moments are taken about the channel's first element, so that a large mean does not cancel the variance.
KERNEL moments(Index count, SIZES, const T* __restrict__ x, double* __restrict__ sums) {
    FOR_EACH_BLOCK(item, count) {
        double first = 0, second = 0;
        FOR_SHARE(at) {
            const double distance = double(x[at]) - x[CHANNEL * inner];
            first += distance, second += distance * distance;
        }
        leave(first, second, sums + 2 * item);
    }
}

KERNEL normalize(Index count, SIZES, double epsilon, const double* __restrict__ sums, const T* __restrict__ x,
                 const T* scale, const T* shift, T* __restrict__ y, T* means, T* variances) {
    FOR_EACH_BLOCK(item, count) {
        const Index c = CHANNEL, n = outer * inner;
        const double distance = total_of(sums + 2 * c * shares, shares) / n;
        const T variance = maximum(total_of(sums + 2 * c * shares + 1, shares) / n - distance * distance, 0.0);
        const T mean = n ? x[c * inner] + distance : distance, factor = scale[c] / sqrt(variance + T(epsilon));
        FOR_SHARE(at) y[at] = (x[at] - mean) * factor + shift[c];
        if (LEADS_CHANNEL) means[c] = mean, variances[c] = variance;
    }
}

// The sums of g and of g * (x - mean), from which the gradients for the shift and the scale follow.
KERNEL slopes(Index count, SIZES, const T* __restrict__ g, const T* __restrict__ x, const T* means, double* __restrict__ sums) {
    FOR_EACH_BLOCK(item, count) {
        double first = 0, second = 0;
        FOR_SHARE(at) first += g[at], second += g[at] * (x[at] - means[CHANNEL]);
        leave(first, second, sums + 2 * item);
    }
}

KERNEL backward(Index count, SIZES, double epsilon, const double* __restrict__ sums, const T* __restrict__ g,
                const T* __restrict__ x, const T* means, const T* scale, const T* variances, T* __restrict__ d_x,
                T* d_scales, T* d_shifts) {
    FOR_EACH_BLOCK(item, count) {
        const Index c = CHANNEL, n = outer * inner;
        const T inverse = 1 / sqrt(variances[c] + T(epsilon)), mean = means[c], factor = scale[c] * inverse;
        const T d_shift = total_of(sums + 2 * c * shares, shares);
        const T d_scale = n ? total_of(sums + 2 * c * shares + 1, shares) * inverse : 0;
        const T offset = d_shift / n, slope = inverse * (d_scale / n);
        FOR_SHARE(at) d_x[at] = (g[at] - offset - (x[at] - mean) * slope) * factor;
        if (LEADS_CHANNEL) d_scales[c] = d_scale, d_shifts[c] = d_shift;
    }
}
