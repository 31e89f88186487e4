// x [images, channels, pixels]   y [ROIs, channels, height, width]   A thread takes one element of y.

#include "convolution/winner.cuh"

// Image n has the ROIs from `offsets[n]` on.
#define SIZES Index images, Index channels, Index pixels, Index height, Index width, const Index* offsets

struct Bin { Index roi, row, column, plane; };

// `plane` is where the bin's channel of its image starts in x.
__device__ Bin bin_at(Index i, SIZES) {
    const Index roi = i / width / height / channels, image = last_at_most(roi, offsets, images, 1);
    return {roi, i / width % height, i % width, (image * channels + i / width / height % channels) * pixels};
}

// One axis's taps are [ROIs, height or 1, width or 1, taps].
#define TAPS(axis) Index axis##_height, Index axis##_width, Index axis##_taps, const Index* axis##_ids, const T* axis##_weights
#define FIRST_TAP(axis) \
    (((bin.roi * axis##_height + bin.row % axis##_height) * axis##_width + bin.column % axis##_width) * axis##_taps)

// With `spreads`, y is added to x. Otherwise it is computed from x.
KERNEL weigh(Index count, Index spreads, SIZES, TAPS(row), TAPS(column), T* x, T* y) {
    FOR_EACH(i, count) {
        const Bin bin = bin_at(i, images, channels, pixels, height, width, offsets);
        const Index first_row = FIRST_TAP(row), first_column = FIRST_TAP(column);
        T total = 0;
        for (Index a = first_row; a < first_row + row_taps; a++)
#pragma unroll 1
            for (Index b = first_column; b < first_column + column_taps; b++) {
                const T weight = row_weights[a] * column_weights[b];
                if (weight == 0) continue;
                T* pixel = x + bin.plane + minimum(maximum(row_ids[a] + column_ids[b], 0LL), pixels - 1);
                if (spreads) atomicAdd(pixel, weight * y[i]);
                else total += weight * *pixel;
            }
        if (!spreads) y[i] = total;
    }
}

// `rows` is [ROIs, height, 2], with a start and a stop, and `columns` is like it. An empty bin gives -1.
KERNEL bin_argmax(Index count, SIZES, Index image_width, const Index* rows, const Index* columns, const T* x, Index* winners) {
    FOR_EACH(i, count) {
        const Bin bin = bin_at(i, images, channels, pixels, height, width, offsets);
        const Index *down = rows + 2 * (bin.roi * height + bin.row), *across = columns + 2 * (bin.roi * width + bin.column);
        Winner winner;
        for (Index row = down[0]; row < down[1]; row++)
#pragma unroll 1
            for (Index pixel = row * image_width + across[0]; pixel < row * image_width + across[1]; pixel++)
                winner.offer(x[bin.plane + pixel], pixel);
        winners[i] = winner.pixel < 0 ? -1 : bin.plane + winner.pixel;
    }
}
