// x [images, channels, pixels]   y [ROIs, channels, height, width]   A thread takes one element of y.

#define SIZES Index images, Index channels, Index pixels, Index height, Index width, const Index* offsets

struct Bin { Index roi, row, column, plane; };

// `plane` is where the bin's channel of its image starts in x.
__device__ Bin bin_at(Index i, SIZES) {
    const Index roi = i / width / height / channels;
    Index image = 0;
    for (Index beyond = images; beyond - image > 1;) {
        const Index middle = (image + beyond) / 2;
        (offsets[middle] <= roi ? image : beyond) = middle;
    }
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

// `rows` is [ROIs, height, 2], with a start and a stop, and `columns` is like it. The first largest or last NaN wins.
KERNEL bin_argmax(Index count, SIZES, Index image_width, const Index* rows, const Index* columns, const T* x, Index* winners) {
    FOR_EACH(i, count) {
        const Bin bin = bin_at(i, images, channels, pixels, height, width, offsets);
        const Index *down = rows + 2 * (bin.roi * height + bin.row), *across = columns + 2 * (bin.roi * width + bin.column);
        Index winner = -1;
        for (Index row = down[0]; row < down[1]; row++)
#pragma unroll 1
            for (Index column = across[0]; column < across[1]; column++) {
                const Index at = bin.plane + row * image_width + column;
                if (winner < 0 || x[at] > x[winner] || x[at] != x[at]) winner = at;
            }
        winners[i] = winner;
    }
}
