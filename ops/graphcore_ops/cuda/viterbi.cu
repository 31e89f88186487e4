// Keeps the best (score, tag) of each run of `lanes` threads. Ties go to the lower tag.
__device__ void best_over(int lanes, double& score, int& tag) {
    for (int distance = 1; distance < lanes; distance *= 2) {
        const double other = __shfl_xor_sync(~0u, score, distance);
        const int other_tag = __shfl_xor_sync(~0u, tag, distance);
        if (other > score || (other == score && other_tag < tag)) score = other, tag = other_tag;
    }
}

// `scores` is [sequences, 2, tags], for this step and the one before. `origins` is [rows, tags].
KERNEL decode(Index width, const T* x, const T* transition, const Index* offsets, double* scores, int* origins,
              Index* path) {
    const int tags = width;
    const Weights w{transition, tags};
    const Index head = offsets[blockIdx.x], tail = offsets[blockIdx.x + 1] - 1;
    if (tail < head) return;
    double *now = scores + 2 * width * blockIdx.x, *before = now + tags, peak = 0;
    for (Index row = head; row <= tail; row++) {
        const double centre = centre_of(x + row * tags, tags);
        FOR_TAGS(tag) {
            const int j = tag < tags ? tag : 0;
            double best = w.start(j);
            int origin = 0;
            if (row > head) {
                best = -PLUS_INFINITY;
                for (int i = MEMBER; i < tags; i += TEAM) {
                    const double score = before[i] - peak + w.move(i, j);
                    if (score > best) best = score, origin = i;
                }
                best_over(TEAM, best, origin);
            }
            if (tag < tags && MEMBER == 0) {
                now[j] = best + (x[row * tags + j] - centre);
                origins[row * tags + j] = origin;
            }
        }
        __syncthreads();
        peak = centre_of(now, tags);
        double* written = now;
        now = before, before = written;
    }
    double best = -PLUS_INFINITY;
    int tag = 0;
    for (int j = threadIdx.x % 32; j < tags; j += 32) {
        const double score = before[j] - peak + w.end(j);
        if (score > best) best = score, tag = j;
    }
    best_over(32, best, tag);
    if (threadIdx.x == 0) {
        for (Index row = tail; row >= head; row--) {
            path[row] = tag;
            tag = origins[row * tags + tag];
        }
    }
}
