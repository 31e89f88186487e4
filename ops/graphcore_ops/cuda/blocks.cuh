// For kernels in which a whole block works on one item, such as a row or a channel.

#define FOR_EACH_BLOCK(item, count) for (Index item = blockIdx.x; item < (count); item += gridDim.x)
#define FOR_THREADS(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)
// Each warp goes through all of them, and so can combine them without a barrier.
#define FOR_LANES(i, count) for (Index i = threadIdx.x % 32; i < (count); i += 32)

// Combine the values of each run of `lanes` neighbouring threads. The whole warp must call these.
template <class X> __device__ X sum_over(int lanes, X x) {
    for (int distance = 1; distance < lanes; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
}
template <class X> __device__ X maximum_over(int lanes, X x) {
    for (int distance = 1; distance < lanes; distance *= 2) x = maximum(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}

// Combines a value from each warp, and gives every thread the result. The whole block must call it.
template <class X, class Combine> __device__ X across_warps(X x, Combine combine) {
    __shared__ X of_warp[32];
    if (blockDim.x == 32) return x;
    __syncthreads();  // some threads may still be reading what the last call left
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    x = of_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; warp++) x = combine(x, of_warp[warp]);
    return x;
}

template <class X> __device__ X sum_in_block(X x) {
    return across_warps(sum_over(32, x), [](X a, X b) { return a + b; });
}
template <class X> __device__ X maximum_in_block(X x) {
    return across_warps(maximum_over(32, x), [](X a, X b) { return maximum(a, b); });
}
