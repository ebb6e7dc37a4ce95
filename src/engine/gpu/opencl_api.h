/* What we use of OpenCL 1.2. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/gpu/vendor.h"

#ifdef VENDOR_HEADERS
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#else
typedef void *cl_platform_id, *cl_device_id, *cl_context, *cl_command_queue, *cl_program,
    *cl_kernel, *cl_mem, *cl_event;
#endif

#define OPENCL_CONSTANTS(X)                 \
    X(CL_SUCCESS, 0)                        \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
    X(CL_TRUE, 1)                           \
    X(CL_DEVICE_TYPE_CPU, 2)                \
    X(CL_DEVICE_TYPE_GPU, 4)                \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)        \
    X(CL_DEVICE_TYPE, 0x1000)               \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101f)    \
    X(CL_DEVICE_NAME, 0x102b)               \
    X(CL_MEM_READ_WRITE, 1)                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)
OPENCL_CONSTANTS(VENDOR_CONSTANT)

/* clang-format off */
#define WAITING uint32_t, const cl_event *, cl_event *

#define OPENCL_FUNCTIONS(X) \
    X(int32_t, clGetPlatformIDs, (uint32_t, cl_platform_id *, uint32_t *)) \
    X(int32_t, clGetDeviceIDs, (cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)) \
    X(int32_t, clGetDeviceInfo, (cl_device_id, uint32_t, size_t, void *, size_t *)) \
    X(cl_context, clCreateContext, (const intptr_t *, uint32_t, const cl_device_id *, \
                                    void (*)(const char *, const void *, size_t, void *), void *, \
                                    int32_t *)) \
    X(int32_t, clReleaseContext, (cl_context)) \
    X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, uint64_t, int32_t *)) \
    X(int32_t, clReleaseCommandQueue, (cl_command_queue)) \
    X(int32_t, clFinish, (cl_command_queue)) \
    X(cl_program, clCreateProgramWithSource, (cl_context, uint32_t, const char **, \
                                              const size_t *, int32_t *)) \
    X(int32_t, clBuildProgram, (cl_program, uint32_t, const cl_device_id *, const char *, \
                                void (*)(cl_program, void *), void *)) \
    X(int32_t, clGetProgramBuildInfo, (cl_program, cl_device_id, uint32_t, size_t, void *, \
                                       size_t *)) \
    X(int32_t, clReleaseProgram, (cl_program)) \
    X(cl_kernel, clCreateKernel, (cl_program, const char *, int32_t *)) \
    X(int32_t, clSetKernelArg, (cl_kernel, uint32_t, size_t, const void *)) \
    X(int32_t, clReleaseKernel, (cl_kernel)) \
    X(cl_mem, clCreateBuffer, (cl_context, uint64_t, size_t, void *, int32_t *)) \
    X(int32_t, clReleaseMemObject, (cl_mem)) \
    X(int32_t, clEnqueueFillBuffer, (cl_command_queue, cl_mem, const void *, size_t, size_t, \
                                     size_t, WAITING)) \
    X(int32_t, clEnqueueWriteBuffer, (cl_command_queue, cl_mem, uint32_t, size_t, size_t, \
                                      const void *, WAITING)) \
    X(int32_t, clEnqueueReadBuffer, (cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *, \
                                     WAITING)) \
    X(int32_t, clEnqueueNDRangeKernel, (cl_command_queue, cl_kernel, uint32_t, const size_t *, \
                                        const size_t *, const size_t *, WAITING))
/* clang-format on */
