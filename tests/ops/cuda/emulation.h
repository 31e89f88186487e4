// Enough of CUDA for a host compiler to build our kernels. It includes nothing, as under NVRTC.

#define __global__
#define __device__ inline
#define __shared__ static  // blocks run one after another
#define __launch_bounds__(threads)

struct Coordinates { unsigned x; };
extern "C" {
extern Coordinates threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned long long exchange_in_warp(unsigned long long bits, int lane_mask);
}

template <class To, class From> To bits_as(From x) {
    To result = 0;
    __builtin_memcpy(&result, &x, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
template <class X> X __shfl_xor_sync(unsigned, X x, int lane_mask) {
    return bits_as<X>(exchange_in_warp(bits_as<unsigned long long>(x), lane_mask));
}
template <class X, class Y> void atomicAdd(X* total, Y x) { *total += x; }

#define UNARY(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(tanh) BINARY(pow) BINARY(fmod)
inline float abs(float x) { return fabs(x); }
inline double abs(double x) { return fabs(x); }

// A kernel's parameter types, as NumPy's type characters: "*f" is an array of float32, and "q" an int64.
template <class X> struct Code;
#define CODE(type, letter) template <> struct Code<type> { static char* put(char* at) { *at = letter; return at + 1; } };
CODE(bool, '?') CODE(signed char, 'b') CODE(unsigned char, 'B') CODE(short, 'h') CODE(int, 'i') CODE(long long, 'q')
CODE(float, 'f') CODE(double, 'd')
template <class X> struct Code<const X> : Code<X> {};
template <class X> struct Code<X*> { static char* put(char* at) { *at = '*'; return Code<X>::put(at + 1); } };

template <class... Arguments> void describe(void (*)(Arguments...), char* at) { ((at = Code<Arguments>::put(at)), ...); }

// Each argument has a slot of eight bytes. Braces are what make C++ read them in order.
template <class... Arguments> struct Call {
    Call(void (*kernel)(Arguments...), Arguments... arguments) { kernel(arguments...); }
};
template <class... Arguments> void call(void (*kernel)(Arguments...), const unsigned long long* slots) {
    Call<Arguments...>{kernel, bits_as<Arguments>(*slots++)...};
}

#define EXPORT(kernel) \
    extern "C" void describe_##kernel(char* at) { describe(kernel, at); } \
    extern "C" void call_##kernel(const unsigned long long* slots) { call(kernel, slots); }
