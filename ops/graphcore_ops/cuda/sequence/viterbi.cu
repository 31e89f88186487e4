#include "sequence/chains.cuh"

// Keeps the best (score, choice) of each run of `lanes` threads. Ties go to the lower choice.
template <class X> __device__ void best_over(int lanes, double& score, X& choice) {
    for (int distance = 1; distance < lanes; distance *= 2) {
        const double other = __shfl_xor_sync(~0u, score, distance);
        const X other_choice = __shfl_xor_sync(~0u, choice, distance);
        if (other > score || (other == score && other_choice < choice)) score = other, choice = other_choice;
    }
}

// Fills `scores` with each tag's best score at each step, and `origins` with the tag before it on that way.
__device__ void sweep(Index steps, const T* x, Weights w, double* scores, int* origins) {
    const int tags = w.tags;
    double peak = 0;
    for (Index t = 0; t < steps; t++) {
        const double centre = centre_of(x + t * tags, tags);
        FOR_TAGS(tag) {
            const int j = tag < tags ? tag : 0;
            double best = t ? -PLUS_INFINITY : w.start(j);
            int origin = 0;
            for (int i = MEMBER; t && i < tags; i += TEAM) {
                const double score = scores[(t - 1) * tags + i] - peak + w.move(i, j);
                if (score > best) best = score, origin = i;
            }
            best_over(TEAM, best, origin);
            if (tag < tags && MEMBER == 0) {
                scores[t * tags + j] = best + (x[t * tags + j] - centre);
                origins[t * tags + j] = origin;
            }
        }
        __syncthreads();
        peak = centre_of(scores + t * tags, tags);
    }
}

// Finds the tag that ranks `next` after `taken` at one step, given the `following` tag, or -1 at the last step.
// Returns how much lower it scores.
__device__ double next_tag(const double* scores, Weights w, int following, int taken, int& next) {
    double peak = -PLUS_INFINITY, highest = -PLUS_INFINITY;
    for (int j = 0; j < w.tags; j++) peak = scores[j] > peak ? scores[j] : peak;
    const double own = scores[taken] - peak + (following < 0 ? w.end(taken) : w.move(taken, following));
    for (int j = 0; j < w.tags; j++) {
        const double score = scores[j] - peak + (following < 0 ? w.end(j) : w.move(j, following));
        if (score > highest && (score < own || (score == own && j > taken))) highest = score, next = j;
    }
    return own - highest;
}

// The k best paths, and their lags: how far each scores below the best. `paths` is [rows, k], and all -1 if none is legal.
//
// Each path after the first follows a `parent` path back from the end, takes the next best tag at its `departure`
// step, and goes the best way from there to the start. So each path found offers one such candidate at each step up to
// its own departure, and the offer with the least lag is taken next. `offers` has those lags and `choices` their tags.
KERNEL decode(Index width, Index k, const T* x, const T* transition, const Index* offsets, double* scores, int* origins,
              double* offers, int* choices, Index* paths, double* lags) {
    const int tags = width;
    const Weights w{transition, tags};
    const Index head = offsets[blockIdx.x], steps = offsets[blockIdx.x + 1] - head;
    scores += head * tags, origins += head * tags, offers += head * k, choices += head * k, paths += head * k;
    lags += blockIdx.x * k;
    if (!steps) {
        FOR_THREADS(rank, k) lags[rank] = rank ? PLUS_INFINITY : 0;
        return;
    }
    sweep(steps, x + head * tags, w, scores, origins);

    const double *last = scores + (steps - 1) * tags, peak = centre_of(last, tags);
    double best = -PLUS_INFINITY, lag = 0;
    int tag = 0;
    FOR_LANES(j, tags)
        if (last[j] - peak + w.end(j) > best) best = last[j] - peak + w.end(j), tag = j;
    best_over(32, best, tag);
    if (best == -PLUS_INFINITY) {
        FOR_THREADS(at, steps * k) paths[at] = -1;
        FOR_THREADS(rank, k) lags[rank] = PLUS_INFINITY;
        return;
    }
    for (Index rank = 0, parent = 0, departure = steps - 1;; rank++) {
        if (threadIdx.x == 0) {
            lags[rank] = lag;
            if (rank && departure >= 0) offers[departure * k + parent] = PLUS_INFINITY;
            for (Index t = steps - 1; t > departure; t--) paths[t * k + rank] = paths[t * k + parent];
            for (Index t = departure; t >= 0; tag = origins[t * tags + tag], t--) paths[t * k + rank] = tag;
        }
        if (rank == k - 1) return;
        __syncthreads();
        FOR_THREADS(t, steps) {
            const Index at = t * k + rank;
            const int following = t + 1 < steps ? paths[at + k] : -1;
            offers[at] = t > departure ? PLUS_INFINITY : lag + next_tag(scores + t * tags, w, following, paths[at], choices[at]);
        }
        __syncthreads();
        Index winner = 0;  // the offering path's rank times `steps`, plus the step
        best = -PLUS_INFINITY;
        FOR_LANES(each, (rank + 1) * steps) {
            const double offer = offers[each % steps * k + each / steps];
            if (-offer > best) best = -offer, winner = each;
        }
        best_over(32, best, winner);
        lag = -best, parent = winner / steps, departure = lag < PLUS_INFINITY ? winner % steps : -1;
        if (departure >= 0) tag = choices[departure * k + parent];
        __syncthreads();
    }
}
