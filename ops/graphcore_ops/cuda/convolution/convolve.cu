// x [batch, channels, pixels]   w [filters, a group's channels, taps]   y [batch, filters, positions]

#include "blocks.cuh"
#include "convolution/windows.cuh"

#define SIZES Index batch, Index groups, Index group_channels, Index group_filters, SWEEP_PARAMETERS

// The columns are [channels, taps, batch, positions], so that each group is one matrix product.
KERNEL unfold(Index count, SIZES, const T* __restrict__ x, T* __restrict__ columns) {
    const Sweep s = SWEEP;
    FOR_EACH(i, count) {
        const Index line = i / s.positions(), row = line / batch, plane = line % batch * groups * group_channels + row / s.taps();
        const int pixel = s.pixel(i - line * s.positions(), row % s.taps());
        columns[i] = pixel < 0 ? T(0) : x[plane * s.pixels() + pixel];
    }
}

// Each pixel adds up its own copies, which needs no atomics.
KERNEL fold(Index count, SIZES, const T* __restrict__ columns, T* __restrict__ x) {
    const Sweep s = SWEEP;
    FOR_EACH(i, count) {
        const Index plane = i / s.pixels(), channels = groups * group_channels, stride = batch * s.positions();
        const T* own = columns + plane % channels * s.taps() * stride + plane / channels * s.positions();
        T total = 0;
        s.for_positions(i % s.pixels(), [&](int tap, int position) { total += own[tap * stride + position]; });
        x[i] = total;
    }
}

// The rest are for groups that are too small for matrix products, as in depthwise layers and average pooling.

KERNEL gather(Index count, SIZES, const T* __restrict__ x, const T* __restrict__ w, T* __restrict__ y) {
    const Sweep s = SWEEP;
    FOR_EACH(i, count) {
        const Index plane = i / s.positions(), filter = plane % (groups * group_filters);
        T total = 0;
        for (Index c = 0; c < group_channels; c++) {
            const T* image = x + (plane / group_filters * group_channels + c) * s.pixels();
            const T* weights = w + (filter * group_channels + c) * s.taps();
            s.for_pixels(i % s.positions(), [&](int tap, int pixel) { total += weights[tap] * image[pixel]; });
        }
        y[i] = total;
    }
}

KERNEL scatter(Index count, SIZES, const T* __restrict__ y, const T* __restrict__ w, T* __restrict__ x) {
    const Sweep s = SWEEP;
    FOR_EACH(i, count) {
        const Index plane = i / s.pixels(), group = plane / group_channels;
        T total = 0;
        for (Index f = 0; f < group_filters; f++) {
            const T* map = y + (group * group_filters + f) * s.positions();
            const T* weights = w + ((group % groups * group_filters + f) * group_channels + plane % group_channels) * s.taps();
            s.for_positions(i % s.pixels(), [&](int tap, int position) { total += weights[tap] * map[position]; });
        }
        x[i] = total;
    }
}

// A block takes one weight.
KERNEL correlate(Index count, SIZES, const T* __restrict__ x, const T* __restrict__ y, T* __restrict__ w) {
    const Sweep s = SWEEP;
    FOR_EACH_BLOCK(i, count) {
        const Index filter = i / s.taps() / group_channels;
        const Index channel = filter / group_filters * group_channels + i / s.taps() % group_channels;
        const int tap = i % s.taps();
        T total = 0;
        FOR_THREADS(j, batch * s.positions()) {
            const Index n = j / s.positions();
            const int position = j - n * s.positions(), pixel = s.pixel(position, tap);
            if (pixel >= 0)
                total += x[(n * groups * group_channels + channel) * s.pixels() + pixel] *
                         y[(n * groups * group_filters + filter) * s.positions() + position];
        }
        total = sum_in_block(total);
        if (threadIdx.x == 0) w[i] = total;
    }
}
