// The whole loop over time. One block takes one sequence. The stages are from recurrent_stages.py.

#include "blocks.cuh"

// Neighbouring threads take neighbouring columns. Each part is the sum over some of the matrix's rows.
__device__ void multiply(const T* left, const T* __restrict__ matrix, int depth, int width, int parts, T* result) {
    for (int i = threadIdx.x; i < parts * width; i += blockDim.x) {
        const T* column = matrix + i % width;
        T total = 0;
#pragma unroll 8
        for (int k = i / width; k < depth; k += parts) total += left[k] * column[k * width];
        result[i] = total;
    }
}

// A thread has the same columns in every stage, so only the products need barriers.
KERNEL __launch_bounds__(LARGEST_BLOCK) sweep(Index lanes, Index reverse, const Index* offsets, PARAMETERS) {
    __shared__ T scratch[SCRATCH_BYTES / sizeof(T)];
    const Index slots = 1, slot = 0, first = offsets[blockIdx.x], length = offsets[blockIdx.x + 1] - first;
    FOR_THREADS(j, lanes) RUN_STAGE(start, blockIdx.x);
    for (Index time = 0; time < length; time++) {
        const Index row = first + (reverse ? length - 1 - time : time);
#define PRODUCT(k, matrix)                                                                   \
        FOR_THREADS(j, lanes) RUN_STAGE(before##k, row);                                     \
        __syncthreads();                                                                     \
        multiply(scratch + left##k, matrix, depth##k, width##k, parts##k, scratch + result##k); \
        __syncthreads();
        FOR_PRODUCTS(PRODUCT)
        FOR_THREADS(j, lanes) RUN_STAGE(update, row);
    }
    FOR_THREADS(j, lanes) RUN_STAGE(finish, blockIdx.x);
}
