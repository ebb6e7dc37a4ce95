/* The kernels are written in what OpenCL C, CUDA and C have in common, and joined into one source
 * in the order of meson.build. Each takes its number of threads or teams, a struct of arguments.h,
 * and arrays.
 *
 * Only the members of a team wait for each other, and no sum depends on who comes first. On a
 * processor every team has one member. Activations are [image][row][column][channel]. */
#ifdef __OPENCL_VERSION__
typedef uchar uint8_t;
typedef int int32_t;
typedef uint uint32_t;
typedef ulong uint64_t;
#define KERNEL __kernel void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define THREAD ((uint32_t)get_global_id(0))
#define erfcf erfc
#define expf exp
#define log1pf log1p
#define logf log
#define sqrtf sqrt
#define tanhf tanh
#ifndef ON_PROCESSOR
#define SHARED __local
#define LOCAL __local
#define MEMBER ((uint32_t)get_local_id(1))
#define MEMBERS ((uint32_t)get_local_size(1))
#define TEAMS_IN_GROUP ((uint32_t)get_local_size(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#endif
#else
typedef unsigned char uint8_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define SHARED __shared__
#define LOCAL
#define MEMBER threadIdx.y
#define MEMBERS blockDim.y
#define TEAMS_IN_GROUP blockDim.x
#define BARRIER() __syncthreads()
#endif
