// All the work up to the next product, which is left to cuBLAS. The stages are from recurrent_stages.py.
// Before a step's first product, that includes the end of the step before. Slot s has the sequence `order[s]`.
KERNEL advance(Index count, Index time, Index product, const Index* order, T* scratch, Index slots, Index lanes,
               Index reverse, const Index* offsets, PARAMETERS) {
    FOR_EACH(i, count) {
        const Index j = i % lanes, slot = i / lanes, sequence = order[slot];
        const Index first = offsets[sequence], length = offsets[sequence + 1] - first;
        const Index row = first + (reverse ? length - 1 - time : time);
        if (product == 0 && time == 0) RUN_STAGE(start, sequence);
        if (product == 0 && time > 0) RUN_STAGE(update, reverse ? row + 1 : row - 1);
        if (time == length) RUN_STAGE(finish, sequence);
#define BEFORE(k, matrix) if (product == k && time < length) RUN_STAGE(before##k, row);
        FOR_PRODUCTS(BEFORE)
    }
}
