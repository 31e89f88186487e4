// A window sliding over three axes. On each, tap k at position p reads pixel `p * stride + k * dilation - before`.
// Pixels, taps and positions are each numbered in row-major order, within one channel.

#define AXIS(a) Index image##a, Index window##a, Index positions##a, Index stride##a, Index dilation##a, Index before##a
#define SWEEP_PARAMETERS AXIS(0), AXIS(1), AXIS(2)
#define AXIS_OF(a) {int(image##a), int(window##a), int(positions##a), int(stride##a), int(dilation##a), int(before##a)}
#define SWEEP {AXIS_OF(0), AXIS_OF(1), AXIS_OF(2)}

// -1 stands for none.
struct Axis {
    int image, window, positions, stride, dilation, before;
    __device__ int pixel(int position, int tap) const {
        const int at = position * stride + tap * dilation - before;
        return 0 <= at && at < image ? at : -1;
    }
    __device__ int position(int pixel, int tap) const {
        const int at = pixel + before - tap * dilation;
        return at >= 0 && at % stride == 0 && at / stride < positions ? at / stride : -1;
    }
};

struct Sweep {
    Axis z, y, x;
    __device__ int pixels() const { return z.image * y.image * x.image; }
    __device__ int taps() const { return z.window * y.window * x.window; }
    __device__ int positions() const { return z.positions * y.positions * x.positions; }

    // What one tap reads at one position, or -1 for padding.
    __device__ int pixel(int position, int tap) const {
        const int a = z.pixel(position / x.positions / y.positions, tap / x.window / y.window);
        const int b = y.pixel(position / x.positions % y.positions, tap / x.window % y.window);
        const int c = x.pixel(position % x.positions, tap % x.window);
        return (a | b | c) < 0 ? -1 : (a * y.image + b) * x.image + c;
    }

    // Calls `visit(tap, pixel)` for each pixel under the window at a position.
    template <class Visit> __device__ void for_pixels(int position, Visit visit) const {
        const int p = position / x.positions / y.positions, q = position / x.positions % y.positions, r = position % x.positions;
        for (int i = 0, a; i < z.window; i++)
            if ((a = z.pixel(p, i)) >= 0)
                for (int j = 0, b; j < y.window; j++)
                    if ((b = y.pixel(q, j)) >= 0)
#pragma unroll 1
                        for (int k = 0, c; k < x.window; k++)
                            if ((c = x.pixel(r, k)) >= 0)
                                visit((i * y.window + j) * x.window + k, (a * y.image + b) * x.image + c);
    }

    // Calls `visit(tap, position)` for each position at which the window covers a pixel.
    template <class Visit> __device__ void for_positions(int pixel, Visit visit) const {
        const int a = pixel / x.image / y.image, b = pixel / x.image % y.image, c = pixel % x.image;
        for (int i = 0, p; i < z.window; i++)
            if ((p = z.position(a, i)) >= 0)
                for (int j = 0, q; j < y.window; j++)
                    if ((q = y.position(b, j)) >= 0)
#pragma unroll 1
                        for (int k = 0, r; k < x.window; k++)
                            if ((r = x.position(c, k)) >= 0)
                                visit((i * y.window + j) * x.window + k, (p * y.positions + q) * x.positions + r);
    }
};
