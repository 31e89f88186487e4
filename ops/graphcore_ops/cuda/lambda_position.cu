// The local position term, given each pixel's weights for the taps of its window:
//   weights [batch, heads, side, side, u, pixels]   values [batch, v, u, pixels]   y [batch, heads, v, pixels]
// Neighbouring threads take neighbouring pixels. Each keeps RUN sums, so that a weight is read once for all.

#define RUN 8
#define SIZES Index heads, Index v, Index u, Index height, Index width, Index side

// y[b, h, c, n] = sum over taps and d of weights[b, h, tap, d, n] * values[b, c, d, n + tap]
KERNEL gather(Index count, SIZES, const T* __restrict__ weights, const T* __restrict__ values, T* __restrict__ y) {
    const Index pixels = height * width, runs = (v + RUN - 1) / RUN;
    const int reach = side / 2;
    FOR_EACH(i, count) {
        const Index n = i % pixels, first = i / pixels % runs * RUN, head = i / pixels / runs, image = head / heads;
        const int row = n / width, column = n % width;
        T sums[RUN] = {};
        for (int dy = maximum(-reach, -row); dy <= reach && row + dy < height; dy++)
            for (int dx = maximum(-reach, -column); dx <= reach && column + dx < width; dx++)
                for (int d = 0; d < u; d++) {
                    const T weight = weights[(((head * side + dy + reach) * side + dx + reach) * u + d) * pixels + n];
                    const T* source = values + ((image * v + first) * u + d) * pixels + n + dy * width + dx;
#pragma unroll
                    for (int c = 0; c < RUN; c++)
                        if (first + c < v) sums[c] += weight * source[c * u * pixels];
                }
#pragma unroll
        for (int c = 0; c < RUN; c++)
            if (first + c < v) y[(head * v + first + c) * pixels + n] = sums[c];
    }
}

// d_values[b, c, d, m] = sum over h and taps of weights[b, h, tap, d, m - tap] * g[b, h, c, m - tap]
KERNEL scatter(Index count, SIZES, const T* __restrict__ weights, const T* __restrict__ g, T* __restrict__ d_values) {
    const Index pixels = height * width, runs = (v + RUN - 1) / RUN;
    const int reach = side / 2;
    FOR_EACH(i, count) {
        const Index m = i % pixels, d = i / pixels % u, first = i / pixels / u % runs * RUN, image = i / pixels / u / runs;
        const int row = m / width, column = m % width;
        T sums[RUN] = {};
        for (Index head = image * heads; head < (image + 1) * heads; head++)
            for (int dy = minimum(reach, row); dy >= -reach && row - dy < height; dy--)
                for (int dx = minimum(reach, column); dx >= -reach && column - dx < width; dx--) {
                    const Index n = m - dy * width - dx;
                    const T weight = weights[(((head * side + dy + reach) * side + dx + reach) * u + d) * pixels + n];
                    const T* source = g + (head * v + first) * pixels + n;
#pragma unroll
                    for (int c = 0; c < RUN; c++)
                        if (first + c < v) sums[c] += weight * source[c * pixels];
                }
#pragma unroll
        for (int c = 0; c < RUN; c++)
            if (first + c < v) d_values[((image * v + first + c) * u + d) * pixels + m] = sums[c];
    }
}

// d_weights[b, h, tap, d, n] = sum over c of g[b, h, c, n] * values[b, c, d, n + tap], or zero off the map
KERNEL correlate(Index count, SIZES, const T* __restrict__ g, const T* __restrict__ values, T* __restrict__ d_weights) {
    const Index pixels = height * width;
    FOR_EACH(i, count) {
        const Index n = i % pixels, d = i / pixels % u, tap = i / pixels / u % (side * side);
        const Index head = i / pixels / u / (side * side), image = head / heads;
        const Index row = n / width + tap / side - side / 2, column = n % width + tap % side - side / 2;
        T sum = 0;
        if (0 <= row && row < height && 0 <= column && column < width) {
            const T* source = values + (image * v * u + d) * pixels + row * width + column;
            for (Index c = 0; c < v; c++) sum += g[(head * v + c) * pixels + n] * source[c * u * pixels];
        }
        d_weights[i] = sum;
    }
}
