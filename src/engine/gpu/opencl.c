/* The OpenCL runtime. */
#include <stdlib.h>

#include "base/memory.h"
#include "engine/gpu/device.h"
#include "engine/gpu/opencl_api.h"

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

static struct {
    OPENCL_FUNCTIONS(VENDOR_POINTER)
} api;

struct opencl {
    struct device device;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    cl_kernel kernels[KERNEL_COUNT];
    bool has_teams; /* Else each has one member, which suits a processor. */
};

static struct opencl *opencl_of(struct device *device)
{
    return (struct opencl *)device;
}

/* Most drivers find out only at its first use that a buffer does not fit. */
static bool did(struct device *device, const char *call, int32_t status)
{
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        device_fail(device, "its memory has run out; other workers or programs may be using it");
    return status == CL_SUCCESS || device_fail(device, "%s failed with error %d", call, status);
}

#define CALL(name, ...) did(device, #name, api.name(__VA_ARGS__))

/* For the functions that return an object, and take a status last. */
#define CREATE(object, name, ...) \
    ((object) = api.name(__VA_ARGS__, &status), did(device, #name, status))

struct device_list {
    cl_device_id ids[MAX_DEVICES];
    size_t count, gpus;
};

static void add_devices(struct device_list *list, uint64_t types)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t platform_count = 0;
    api.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    for (size_t i = 0; i < min_size(platform_count, MAX_PLATFORMS); i++) {
        const uint32_t room = (uint32_t)(MAX_DEVICES - list->count);
        uint32_t found = 0;
        if (api.clGetDeviceIDs(platforms[i], types, room, list->ids + list->count, &found) ==
            CL_SUCCESS)
            list->count += min_size(found, room);
    }
}

static struct device_list list_devices(void)
{
    struct device_list list = {0};
    add_devices(&list, CL_DEVICE_TYPE_GPU);
    list.gpus = list.count;
    add_devices(&list, CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_ACCELERATOR);
    return list;
}

static bool count(size_t *devices, size_t *gpus, struct error *err)
{
    void *library = vendor_open("libOpenCL.so.1");
    if (!(library OPENCL_FUNCTIONS(VENDOR_FIND)))
        return fail_usage(err, "OpenCL is not installed (%s)", dlerror());
    const struct device_list list = list_devices();
    *devices = list.count;
    *gpus = list.gpus;
    return list.count > 0 ||
           fail_usage(err, "OpenCL shows no device; install its driver, and see clinfo");
}

static bool report_build_log(struct device *device, int32_t status)
{
    const struct opencl *self = opencl_of(device);
    size_t size = 0;
    struct error ignored;
    api.clGetProgramBuildInfo(self->program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate(size + 1, 1, &ignored);
    if (log)
        api.clGetProgramBuildInfo(self->program, self->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    device_fail(device, "the kernels do not compile (error %d): %s", status, log ? log : "");
    free(log);
    return false;
}

static bool compile(struct device *device)
{
    struct opencl *self = opencl_of(device);
    int32_t status;
    if (!CREATE(self->program, clCreateProgramWithSource, self->context, 1,
                (const char *[]){kernel_source}, NULL))
        return false;
    const char *options = self->has_teams ? "-cl-std=CL1.2 -w" : "-cl-std=CL1.2 -w -DON_PROCESSOR";
    status = api.clBuildProgram(self->program, 1, &self->id, options, NULL, NULL);
    bool compiled = status == CL_SUCCESS || report_build_log(device, status);
    for (size_t i = 0; compiled && i < KERNEL_COUNT; i++)
        compiled = CREATE(self->kernels[i], clCreateKernel, self->program, kernel_names[i]);
    return compiled;
}

static void open_device(struct device *device, size_t index)
{
    struct opencl *self = opencl_of(device);
    char model[256] = "";
    uint64_t type = 0, memory = 0, largest = 0;
    int32_t status;
    self->id = list_devices().ids[index];
    if (!CALL(clGetDeviceInfo, self->id, CL_DEVICE_NAME, sizeof model, model, NULL) ||
        !CALL(clGetDeviceInfo, self->id, CL_DEVICE_TYPE, sizeof type, &type, NULL) ||
        !CALL(clGetDeviceInfo, self->id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL) ||
        !CALL(clGetDeviceInfo, self->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest,
              NULL))
        return;
    const bool is_processor = type & CL_DEVICE_TYPE_CPU;
    device->name = name_of("opencl:%zu (%.72s)", index, model);
    device->caveat =
        is_processor ? "this OpenCL device is a processor, on which device_name: cpu is far faster"
                     : "the OpenCL engine has not been run on a real GPU by its makers; a small "
                       "step on this device has just agreed with the CPU's";
    device->spare_bytes = memory;
    device->largest_buffer = largest;
    self->has_teams = !is_processor || getenv("FEDAVG_OPENCL_TEAMS");
    if (CREATE(self->context, clCreateContext, NULL, 1, &self->id, NULL, NULL) &&
        CREATE(self->queue, clCreateCommandQueue, self->context, self->id, 0))
        compile(device);
}

static void close_device(struct device *device)
{
    struct opencl *self = opencl_of(device);
    if (self->queue) {
        api.clFinish(self->queue);
        api.clReleaseCommandQueue(self->queue);
    }
    for (size_t i = 0; i < KERNEL_COUNT && self->kernels[i]; i++)
        api.clReleaseKernel(self->kernels[i]);
    if (self->program)
        api.clReleaseProgram(self->program);
    if (self->context)
        api.clReleaseContext(self->context);
}

static void allocate_buffer(struct device *device, struct buffer *buffer)
{
    int32_t status;
    buffer->is_reserved = CREATE(buffer->object, clCreateBuffer, opencl_of(device)->context,
                                 CL_MEM_READ_WRITE, buffer->bytes, NULL);
}

static void release(struct device *device, struct buffer *buffer)
{
    CALL(clFinish, opencl_of(device)->queue);
    CALL(clReleaseMemObject, buffer->object);
}

static void clear(struct device *device, const struct buffer *buffer)
{
    static const uint32_t zero = 0;
    CALL(clEnqueueFillBuffer, opencl_of(device)->queue, buffer->object, &zero,
         buffer->bytes % sizeof zero ? 1 : sizeof zero, 0, buffer->bytes, 0, NULL, NULL);
}

static void upload(struct device *device, const struct buffer *to, size_t offset, const void *from,
                   size_t bytes)
{
    CALL(clEnqueueWriteBuffer, opencl_of(device)->queue, to->object, CL_TRUE, offset, bytes, from,
         0, NULL, NULL);
}

static void download(struct device *device, const struct buffer *from, size_t offset, void *to,
                     size_t bytes)
{
    CALL(clEnqueueReadBuffer, opencl_of(device)->queue, from->object, CL_TRUE, offset, bytes, to, 0,
         NULL, NULL);
}

static void launch(struct device *device, const struct launch *launch)
{
    const struct opencl *self = opencl_of(device);
    cl_kernel kernel = self->kernels[launch->kernel];
    /* PoCL compiles a kernel again for each size of group. */
    const size_t members = self->has_teams ? launch->members : 1,
                 teams = self->has_teams || launch->members == GROUP_THREADS
                             ? GROUP_THREADS / launch->members
                             : 64;
    CALL(clSetKernelArg, kernel, 0, sizeof launch->teams, &launch->teams);
    CALL(clSetKernelArg, kernel, 1, launch->argument_bytes, launch->arguments);
    for (uint32_t i = 0; i < launch->array_count; i++)
        CALL(clSetKernelArg, kernel, 2 + i, sizeof(cl_mem),
             launch->arrays[i] ? &launch->arrays[i]->object : NULL);
    if (!device->has_failed)
        CALL(clEnqueueNDRangeKernel, self->queue, kernel, 2, NULL,
             (size_t[]){round_up(launch->teams, teams), members}, (size_t[]){teams, members}, 0,
             NULL, NULL);
}

const struct runtime opencl_runtime = {
    "opencl",     sizeof(struct opencl),
    count,        open_device,
    close_device, .allocate = allocate_buffer,
    release,      clear,
    upload,       download,
    launch,
};
