// Division as in NumPy. An operand whose step is 0 is one number.

// The divisors for which C leaves the result open give NumPy's.
__device__ Index rest_of(Index x, Index y) { return y == 0 || y == -1 ? 0 : x % y; }
template <class X> __device__ X rest_of(X x, X y) { return fmod(x, y); }

__device__ Index floored(Index x, Index y) {
    if (y == 0 || y == -1) return y * (unsigned long long)x;
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

// The remainder is exact. So what is left of `x` divides to nearly an integer, where `x / y` may round up to the next.
template <class X> __device__ X floored(X x, X y) {
    if (y == 0) return x / y;
    const X rest = fmod(x, y), near = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));
    return near == 0 ? 0 * (x / y) : floor(near) + (near - floor(near) > X(0.5));
}

KERNEL remainders(Index count, const T* x, Index x_step, const T* y, Index y_step, T* out) {
    FOR_EACH(i, count) out[i] = rest_of(x[i * x_step], y[i * y_step]);
}

KERNEL quotients(Index count, const T* x, Index x_step, const T* y, Index y_step, T* out) {
    FOR_EACH(i, count) out[i] = floored(x[i * x_step], y[i * y_step]);
}
