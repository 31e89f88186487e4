#include "blocks.cuh"
#include "convolution/windows.cuh"
#include "convolution/winner.cuh"

// A choice is the number of the winning pixel, in an integer as wide as the data.
template <int bytes> struct Integer { typedef int Type; };
template <> struct Integer<8> { typedef long long Type; };
typedef Integer<sizeof(T)>::Type Choice;

KERNEL max_pool(Index count, SWEEP_PARAMETERS, const T* __restrict__ x, T* __restrict__ y, Choice* __restrict__ choice) {
    const Sweep s = SWEEP;
    FOR_EACH(i, count) {
        const T* image = x + i / s.positions() * s.pixels();
        Winner winner;
        s.for_pixels(i % s.positions(), [&](int, int pixel) { winner.offer(image[pixel], pixel); });
        y[i] = winner.top, choice[i] = winner.pixel;
    }
}

// The same, with a block for each window.
KERNEL max_pool_wide(Index count, SWEEP_PARAMETERS, const T* __restrict__ x, T* __restrict__ y, Choice* __restrict__ choice) {
    const Sweep s = SWEEP;
    FOR_EACH_BLOCK(i, count) {
        const T* image = x + i / s.positions() * s.pixels();
        const int position = i % s.positions();
        Winner own;
        FOR_THREADS(tap, s.taps())
            if (const int pixel = s.pixel(position, tap); pixel >= 0) own.offer(image[pixel], pixel);
        const T top = maximum_in_block(own.top);
        // Among the threads that have the maximum, a later NaN or an earlier number ranks higher.
        const bool has_top = own.pixel >= 0 && (own.top == top || own.top != own.top);
        const int rank = maximum_in_block(!has_top ? -1 : top != top ? own.pixel : s.pixels() - own.pixel);
        if (threadIdx.x == 0) y[i] = top, choice[i] = rank < 0 || top != top ? rank : s.pixels() - rank;
    }
}

KERNEL spread_chosen(Index count, Index positions, Index pixels, const T* y, const Choice* choice, T* x) {
    FOR_EACH(i, count) {
        if (0 <= choice[i] && choice[i] < pixels) atomicAdd(x + i / positions * pixels + choice[i], y[i]);
    }
}
