// A block takes one row. A label that is out of range is not followed, and the range check fails the run afterwards.

#include "blocks.cuh"

// The row's largest element, and the sum of exp(element - top), in every thread.
__device__ void measure(const T* row, Index width, T& top, T& total) {
    top = -PLUS_INFINITY, total = 0;
    FOR_THREADS(j, width) top = maximum(top, row[j]);
    top = maximum_in_block(top);
    FOR_THREADS(j, width) total += exp(row[j] - top);
    total = sum_in_block(total);
}

KERNEL softmax(Index count, Index width, Index logarithm, const T* __restrict__ x, T* __restrict__ y) {
    FOR_EACH_BLOCK(i, count) {
        const T* row = x + i * width;
        T top, total;
        measure(row, width, top, total);
        FOR_THREADS(j, width) y[i * width + j] = logarithm ? row[j] - top - log(total) : exp(row[j] - top) / total;
    }
}

KERNEL softmax_loss(Index count, Index width, const T* __restrict__ x, const Index* labels, T* loss, T* __restrict__ y) {
    FOR_EACH_BLOCK(i, count) {
        const T* row = x + i * width;
        T top, total;
        measure(row, width, top, total);
        FOR_THREADS(j, width) y[i * width + j] = exp(row[j] - top) / total;
        if (threadIdx.x == 0) loss[i] = 0 <= labels[i] && labels[i] < width ? log(total) - (row[labels[i]] - top) : 0;
    }
}

// An ignored row may be padding, whose softmax is NaN.
KERNEL softmax_loss_slope(Index count, Index width, const T* y, const Index* labels, const T* weights, T* slope) {
    FOR_EACH(i, count) {
        const T weight = weights[i / width];
        slope[i] = weight == 0 ? T(0) : weight * (y[i] - (i % width == labels[i / width]));
    }
}
