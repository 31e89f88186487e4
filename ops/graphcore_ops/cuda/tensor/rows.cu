__device__ void accumulate(float* total, float x) { atomicAdd(total, x); }
__device__ void accumulate(double* total, double x) { atomicAdd(total, x); }
__device__ void accumulate(long long* total, long long x) { atomicAdd((unsigned long long*)total, (unsigned long long)x); }

KERNEL add_rows(Index count, const T* rows, const Index* ids, Index height, Index width, T* table) {
    FOR_EACH(i, count) {
        Index id = ids[i / width];
        if (0 <= id && id < height) accumulate(table + id * width + i % width, rows[i]);
    }
}
