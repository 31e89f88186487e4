KERNEL watch(Index count, const T* values, Index low, Index high, int* alarm) {
    FOR_EACH(i, count) {
        if (values[i] < low || values[i] >= high) *alarm = 1;
    }
}
