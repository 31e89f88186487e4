// What the CRF's recurrences share. One block takes one sequence. A team of neighbouring threads takes one
// tag at a time, and splits the tags before it. All scores are in log space and double precision.

#include "blocks.cuh"

#define TEAM 4
#define MEMBER (threadIdx.x % TEAM)
// Whole warps go round together, since they shuffle. So `tag` may overshoot.
#define FOR_TAGS(tag) \
    for (int round_ = 0, tag = threadIdx.x / TEAM; round_ < tags; round_ += blockDim.x / TEAM, tag += blockDim.x / TEAM)

// The transition matrix: a row of start weights, a row of end weights, and then a row for each tag moved from.
struct Weights {
    const T* w;
    int tags;
    __device__ double start(int tag) const { return w[tag]; }
    __device__ double end(int tag) const { return w[tags + tag]; }
    __device__ double move(int from, int to) const { return w[(2 + from) * (Index)tags + to]; }
};

// The largest of a row, in every thread. It is never infinite or NaN, so that it is safe to subtract.
template <class X> __device__ double centre_of(const X* row, int tags) {
    double top = -PLUS_INFINITY;
    FOR_LANES(j, tags) top = row[j] > top ? row[j] : top;
    top = maximum_over(32, top);
    return fabs(top) < PLUS_INFINITY ? top : 0.0;
}
