typedef unsigned long long Bits;

// The output function of SplitMix64, whose state advances by a constant, so that any draw can be had at once.
__device__ Bits draw(Bits seed, Bits number) {
    Bits x = seed + (number + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

// In [0, 1), from as many bits as T holds exactly.
__device__ T unit(Bits bits) {
    const int digits = sizeof(T) == 4 ? 24 : 53;
    return T(bits >> (64 - digits)) / T(1ULL << digits);
}

KERNEL uniform(Index count, Index seed, T* out) {
    FOR_EACH(i, count) out[i] = unit(draw(seed, i));
}

// Box and Muller's transform. Each element has a stream of its own, from which it draws again beyond the bound.
KERNEL normal(Index count, Index seed, double bound, T* out) {
    FOR_EACH(i, count) {
        Bits stream = draw(seed, i), used = 0;
        T x;
        do {
            x = sqrt(-2 * log(1 - unit(draw(stream, used)))) * cos(T(6.283185307179586) * unit(draw(stream, used + 1)));
            used += 2;
        } while (bound > 0 && fabs(x) > bound);
        out[i] = x;
    }
}
