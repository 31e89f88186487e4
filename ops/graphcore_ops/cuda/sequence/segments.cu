// A source that is no row of `x` gives `fill`, which has `fills` elements: none for zeros, one, or a row's.
KERNEL copy_rows(Index count, Index height, Index width, Index fills, const Index* sources, const T* x, const T* fill, T* y) {
    FOR_EACH(i, count) {
        const Index source = sources[i / width], column = i % width;
        y[i] = 0 <= source && source < height ? x[source * width + column] : fills ? fill[fills > 1 ? column : 0] : T(0);
    }
}

// A thread takes one column of one sequence. The first NaN or largest element wins.
KERNEL segment_argmax(Index count, Index width, const T* x, const Index* offsets, Index* winners) {
    FOR_EACH(i, count) {
        Index winner = -1;
        T top = 0;
        for (Index at = offsets[i / width] * width + i % width; at < offsets[i / width + 1] * width && top == top; at += width)
            if (winner < 0 || !(x[at] <= top)) winner = at, top = x[at];
        winners[i] = winner;
    }
}
