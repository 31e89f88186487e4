#include "sequence/chains.cuh"

// The workspace is three [rows, tags] planes of doubles. For each step and tag:
//   alpha  the log weight of all paths that end there, less what earlier steps took out to keep it small
//   top    the best single way in from the step before
//   total  the sum of all the ways in, over that best one

// exp(x - top) for x <= top, where either may be -inf. Only the exponential is taken in T.
__device__ T share(double x, double top) { return x == -PLUS_INFINITY ? T(0) : exp(T(x - top)); }

// -1 if there are no labels. One that is out of range is read as 0, and the range check fails the run afterwards.
__device__ int label_at(const Index* labels, Index labelled, Index row, int tags) {
    return !labelled ? -1 : 0 <= labels[row] && labels[row] < tags ? labels[row] : 0;
}

// The largest of the last row's `alpha + end`, and the sum of exp(each - top), in every thread.
__device__ void finish(const double* alpha, double centre, Weights w, double& top, double& total) {
    top = -PLUS_INFINITY, total = 0;
    FOR_LANES(j, w.tags) top = maximum(top, alpha[j] - centre + w.end(j));
    top = maximum_over(32, top);
    FOR_LANES(j, w.tags) total += share(alpha[j] - centre + w.end(j), top);
    total = sum_over(32, total);
}

// Each sequence's cost, or log Z if it is not `labelled`. `peak` is the largest alpha of the step before.
KERNEL forward(Index rows, Index width, Index labelled, const Index* labels, const T* x, const T* transition,
               const Index* offsets, double* cost, double* workspace) {
    const int tags = width;
    const Weights w{transition, tags};
    const Index head = offsets[blockIdx.x], tail = offsets[blockIdx.x + 1] - 1;
    double *alpha = workspace, *tops = alpha + rows * tags, *totals = tops + rows * tags;
    double sum = 0, peak = 0;
    int label = 0;
    for (Index row = head; row <= tail; row++) {
        const double* before = alpha + (row - 1) * tags;
        const double centre = centre_of(x + row * tags, tags);
        FOR_TAGS(tag) {
            const int j = tag < tags ? tag : 0;
            double top = w.start(j), total = 1;
            if (row > head) {
                top = -PLUS_INFINITY, total = 0;
                for (int i = MEMBER; i < tags; i += TEAM) top = maximum(top, before[i] - peak + w.move(i, j));
                top = maximum_over(TEAM, top);
                for (int i = MEMBER; i < tags; i += TEAM) total += share(before[i] - peak + w.move(i, j), top);
                total = sum_over(TEAM, total);
            }
            if (tag < tags && MEMBER == 0) {
                alpha[row * tags + j] = top + (x[row * tags + j] - centre) + log(total);
                tops[row * tags + j] = top;
                totals[row * tags + j] = total;
            }
        }
        __syncthreads();
        // The cost is log Z less the labels' score. Like terms cancel first, so that huge scores lose nothing.
        const int previous = label;
        label = label_at(labels, labelled, row, tags);
        peak = centre_of(alpha + row * tags, tags);
        sum += peak - (!labelled ? 0 : row > head ? w.move(previous, label) : w.start(label));
        sum += centre - (labelled ? x[row * tags + label] : 0);
    }
    if (tail >= head) {
        double top, total;
        finish(alpha + tail * tags, peak, w, top, total);
        sum += (top - (labelled ? w.end(label) : 0)) + log(total);
        if (top == -PLUS_INFINITY) sum = labelled ? PLUS_INFINITY : top;
    }
    if (threadIdx.x == 0) cost[blockIdx.x] = labelled && sum < 0 ? 0 : sum;
}

// Each tag's marginal is shared among the tags before it, in proportion to their ways into it.
// `flows` is [rows, tags]: a marginal over its `total`. `peaks` is [rows]: each step's largest alpha.
// `dw` starts as zeros, and gets the moves' gradients only with `counts_moves`.
KERNEL backward(Index rows, Index width, Index labelled, const Index* labels, const T* g, const T* transition,
                const Index* offsets, const double* workspace, Index counts_moves, double* flows, double* peaks, T* dx,
                double* dw) {
    const int tags = width;
    const Weights w{transition, tags};
    const Index head = offsets[blockIdx.x], tail = offsets[blockIdx.x + 1] - 1;
    if (tail < head) return;
    const double *alpha = workspace, *tops = alpha + rows * tags, *totals = tops + rows * tags;
    double last_top, last_total;
    finish(alpha + tail * tags, centre_of(alpha + tail * tags, tags), w, last_top, last_total);
    if (last_top == -PLUS_INFINITY) {  // with no legal path the cost is infinite whatever the scores
        FOR_THREADS(at, (tail + 1 - head) * tags) dx[head * tags + at] = 0;
        return;
    }
    const double weight = g[blockIdx.x];
    for (Index row = tail; row >= head; row--) {
        const double peak = centre_of(alpha + row * tags, tags);
        const int label = label_at(labels, labelled, row, tags);
        const Index next = (row + 1) * tags;
        FOR_TAGS(tag) {
            const int i = tag < tags ? tag : 0;
            const double own = alpha[row * tags + i] - peak;
            double marginal = 0;
            if (row == tail) {
                marginal = share(own + w.end(i), last_top) / last_total;
            } else {
                for (int j = MEMBER; j < tags; j += TEAM)
                    marginal += flows[next + j] * share(own + w.move(i, j), tops[next + j]);
                marginal = sum_over(TEAM, marginal);
            }
            if (tag < tags && MEMBER == 0) {
                const double slope = weight * (marginal - (i == label));
                flows[row * tags + i] = marginal == 0 ? 0 : marginal / totals[row * tags + i];
                dx[row * tags + i] = slope;
                if (row == head) atomicAdd(dw + i, slope);
                if (row == tail) atomicAdd(dw + tags + i, slope);
            }
        }
        if (threadIdx.x == 0) peaks[row] = peak;
        __syncthreads();
    }
    // The moves' marginals wait until now, so that each is summed over the steps in one thread.
    if (!counts_moves) return;
    FOR_THREADS(pair, width * width) {
        const int i = pair / tags, j = pair % tags;
        const double move = w.move(i, j);
        double count = 0;
        for (Index row = head; row < tail; row++) {
            const Index next = (row + 1) * tags + j;
            count += flows[next] * share(alpha[row * tags + i] - peaks[row] + move, tops[next]);
            count -= labelled && labels[row] == i && labels[row + 1] == j;
        }
        atomicAdd(dw + 2 * tags + pair, weight * count);
    }
}
