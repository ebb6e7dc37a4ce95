/* The kernels are written in what OpenCL C, CUDA and C have in common, and joined into one source
 * in the order of meson.build. Each takes its number of threads, a struct of arguments.h, and
 * arrays.
 *
 * No thread waits for another, or writes what another reads. So a sum takes two launches, and
 * always adds in the same order. Activations are [image][row][column][channel]. */
#ifdef __OPENCL_VERSION__
typedef uchar uint8_t;
typedef int int32_t;
typedef uint uint32_t;
typedef ulong uint64_t;
#define KERNEL __kernel void
#define FUNCTION static inline
#define GLOBAL __global
#define THREAD ((uint32_t)get_global_id(0))
#define erfcf erfc
#define expf exp
#define log1pf log1p
#define logf log
#define sqrtf sqrt
#define tanhf tanh
#else
typedef unsigned char uint8_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ inline
#define GLOBAL
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#endif
