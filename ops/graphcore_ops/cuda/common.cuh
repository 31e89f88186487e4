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

// The last of `count` rising numbers, which lie `step` apart, that is at most `x`. The first one must be.
__device__ Index last_at_most(Index x, const Index* numbers, Index count, Index step) {
    Index found = 0;
    for (Index beyond = count; beyond - found > 1;) {
        const Index middle = (found + beyond) / 2;
        (numbers[middle * step] <= x ? found : beyond) = middle;
    }
    return found;
}
