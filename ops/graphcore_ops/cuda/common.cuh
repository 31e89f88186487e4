// Put before every kernel's source. NVRTC has the math functions built in, so nothing is included.

typedef long long Index;

#define KERNEL extern "C" __global__ void
#define FOR_EACH(i, count) \
    for (Index i = blockIdx.x * (Index)blockDim.x + threadIdx.x; i < (count); i += gridDim.x * (Index)blockDim.x)

#define PLUS_INFINITY __longlong_as_double(0x7ff0000000000000LL)

// The names in scalar expressions that C lacks. They follow NumPy, NaN included.
template <class X> __device__ X select(bool condition, X x, X y) { return condition ? x : y; }
template <class X> __device__ X maximum(X x, X y) { return x > y || x != x ? x : y; }
template <class X> __device__ X minimum(X x, X y) { return x < y || x != x ? x : y; }
template <class X> __device__ X sign(X x) { return x > 0 ? X(1) : x < 0 ? X(-1) : x == 0 ? X(0) : x; }

// Combine the values of each run of `lanes` neighbouring threads. The whole warp must call these.
template <class X> __device__ X sum_over(int lanes, X x) {
    for (int distance = 1; distance < lanes; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
}
template <class X> __device__ X maximum_over(int lanes, X x) {
    for (int distance = 1; distance < lanes; distance *= 2) x = maximum(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}

