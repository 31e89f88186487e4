// The local position term, given each pixel's weights for the taps of its window:
//   weights [batch, heads, side, side, u, pixels]   values [batch, v, u, pixels]   y [batch, heads, v, pixels]
// Neighbouring threads take neighbouring pixels. Each keeps RUN sums, so that a weight is read once for all.

#include "convolution/windows.cuh"

#define RUN 8
#define SIZES Index heads, Index v, Index u, Index height, Index width, Index side

// A square window, centred on each pixel in turn.
__device__ Sweep centred(int height, int width, int side) {
    return {{1, 1, 1, 1, 1, 0}, {height, side, height, 1, 1, side / 2}, {width, side, width, 1, 1, side / 2}};
}

// Adds `weight` times the first `length` of RUN numbers that lie `stride` apart.
__device__ void add_run(T (&sums)[RUN], T weight, const T* source, Index stride, Index length) {
#pragma unroll
    for (int c = 0; c < RUN; c++)
        if (c < length) sums[c] += weight * source[c * stride];
}

__device__ void store_run(const T (&sums)[RUN], T* target, Index stride, Index length) {
#pragma unroll
    for (int c = 0; c < RUN; c++)
        if (c < length) target[c * stride] = sums[c];
}

// y[b, h, c, n] = sum over taps and d of weights[b, h, tap, d, n] * values[b, c, d, n + tap]
KERNEL gather(Index count, SIZES, const T* __restrict__ weights, const T* __restrict__ values, T* __restrict__ y) {
    const Sweep s = centred(height, width, side);
    const Index pixels = s.pixels(), runs = (v + RUN - 1) / RUN;
    FOR_EACH(i, count) {
        const Index n = i % pixels, first = i / pixels % runs * RUN, head = i / pixels / runs, image = head / heads;
        T sums[RUN] = {};
        s.for_pixels(n, [&](int tap, int m) {
            for (int d = 0; d < u; d++) {
                const T weight = weights[((head * s.taps() + tap) * u + d) * pixels + n];
                add_run(sums, weight, values + ((image * v + first) * u + d) * pixels + m, u * pixels, v - first);
            }
        });
        store_run(sums, y + (head * v + first) * pixels + n, pixels, v - first);
    }
}

// d_values[b, c, d, m] = sum over h and taps of weights[b, h, tap, d, m - tap] * g[b, h, c, m - tap]
KERNEL scatter(Index count, SIZES, const T* __restrict__ weights, const T* __restrict__ g, T* __restrict__ d_values) {
    const Sweep s = centred(height, width, side);
    const Index pixels = s.pixels(), runs = (v + RUN - 1) / RUN;
    FOR_EACH(i, count) {
        const Index m = i % pixels, d = i / pixels % u, first = i / pixels / u % runs * RUN, image = i / pixels / u / runs;
        T sums[RUN] = {};
        for (Index head = image * heads; head < (image + 1) * heads; head++)
            s.for_positions(m, [&](int tap, int n) {
                const T weight = weights[((head * s.taps() + tap) * u + d) * pixels + n];
                add_run(sums, weight, g + (head * v + first) * pixels + n, pixels, v - first);
            });
        store_run(sums, d_values + ((image * v + first) * u + d) * pixels + m, u * pixels, v - first);
    }
}

// d_weights[b, h, tap, d, n] = sum over c of g[b, h, c, n] * values[b, c, d, n + tap], or zero off the map
KERNEL correlate(Index count, SIZES, const T* __restrict__ g, const T* __restrict__ values, T* __restrict__ d_weights) {
    const Sweep s = centred(height, width, side);
    const Index pixels = s.pixels();
    FOR_EACH(i, count) {
        const Index n = i % pixels, d = i / pixels % u, head = i / pixels / u / s.taps(), image = head / heads;
        const int m = s.pixel(n, i / pixels / u % s.taps());
        T sum = 0;
        for (Index c = 0; m >= 0 && c < v; c++)
            sum += g[(head * v + c) * pixels + n] * values[((image * v + c) * u + d) * pixels + m];
        d_weights[i] = sum;
    }
}
