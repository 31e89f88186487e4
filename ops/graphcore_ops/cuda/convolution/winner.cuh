// The maximum of pixels that are offered in order. The first of the largest wins, or the last NaN.
struct Winner {
    T top = -PLUS_INFINITY;
    int pixel = -1;
    __device__ void offer(T x, int at) {
        if (x > top || x != x || pixel < 0) top = x, pixel = at;
    }
};
