/* The CUDA runtime: the driver's own interface, and NVRTC for the kernels. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/gpu/cuda_api.h"
#include "engine/gpu/device.h"

enum { OLDEST_VERSION = 12, NEWEST_VERSION = 13 };
enum { OLDEST_IN_NEWEST = 75 }; /* Version 13 compiles for no earlier architecture. */
enum { PINNED_BYTES = 8 << 20 };

static struct {
    DRIVER_FUNCTIONS(VENDOR_POINTER)
    NVRTC_FUNCTIONS(VENDOR_POINTER)
} api;

struct cuda {
    struct device device;
    CUdevice ordinal;
    CUcontext context;
    CUstream stream, aside;
    CUevent event;
    bool is_aside, has_forked;
    CUmodule module;
    CUfunction functions[KERNEL_COUNT];
    /* Copies pass through here, so that an upload need not wait. */
    char *pinned;
    size_t pinned_used;
};

static struct cuda *cuda_of(struct device *device)
{
    return (struct cuda *)device;
}

static const char *describe(CUresult result)
{
    const char *text = NULL;
    api.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

static bool driver_did(struct device *device, const char *call, CUresult result)
{
    return result == CUDA_SUCCESS || device_fail(device, "%s failed: %s", call, describe(result));
}

static bool nvrtc_did(struct device *device, const char *call, nvrtcResult result)
{
    return result == NVRTC_SUCCESS ||
           device_fail(device, "%s failed: %s", call, api.nvrtcGetErrorString(result));
}

#define DRIVER(name, ...) driver_did(device, #name, api.name(__VA_ARGS__))
#define NVRTC(name, ...) nvrtc_did(device, #name, api.name(__VA_ARGS__))

static bool count(size_t *devices, size_t *gpus, struct error *err)
{
    void *library = vendor_open("libcuda.so.1");
    if (!(library DRIVER_FUNCTIONS(VENDOR_FIND)))
        return fail_usage(err, "NVIDIA's driver is not installed, or is too old (%s)", dlerror());
    int found = 0;
    CUresult result = api.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = api.cuDeviceGetCount(&found);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
        return fail(err, "NVIDIA's driver does not start: %s", describe(result));
    *devices = *gpus = (size_t)found;
    return found > 0 ||
           fail_usage(err, "NVIDIA's driver shows no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
}

/* The newest that the driver can run. */
static bool load_nvrtc(struct device *device, int architecture)
{
    int version = 0;
    if (!DRIVER(cuDriverGetVersion, &version))
        return false;
    version /= 1000;
    if (version < OLDEST_VERSION)
        return device_fail(device, "the driver is for CUDA %d, and %d or later is needed", version,
                           OLDEST_VERSION);
    if (architecture < OLDEST_IN_NEWEST)
        version = OLDEST_VERSION;
    void *library = NULL;
    for (int tried = NEWEST_VERSION; !library && tried >= OLDEST_VERSION; tried--)
        if (tried <= version)
            library = vendor_open(name_of("libnvrtc.so.%d", tried).text);
    if (library NVRTC_FUNCTIONS(VENDOR_FIND))
        return true;
    return device_fail(device,
                       "NVRTC is needed, of CUDA %d%s. Install it, or name its folder in "
                       "LD_LIBRARY_PATH (%s)",
                       OLDEST_VERSION, version > OLDEST_VERSION ? " or 13" : "", dlerror());
}

/* The log or the binary of a program. Release with free(). */
static char *take_output(struct device *device, nvrtcProgram program,
                         nvrtcResult (*measure)(nvrtcProgram, size_t *),
                         nvrtcResult (*copy)(nvrtcProgram, char *))
{
    size_t size = 0;
    struct error err;
    if (!nvrtc_did(device, "NVRTC", measure(program, &size)))
        return NULL;
    char *output = allocate(size + 1, 1, &err);
    if (output ? nvrtc_did(device, "NVRTC", copy(program, output))
               : device_fail(device, "%s", err.message))
        return output;
    free(output);
    return NULL;
}

/* To machine code: a driver refuses the PTX of a toolkit that is newer than itself. */
static bool compile(struct device *device, int architecture)
{
    struct cuda *self = cuda_of(device);
    const struct name target = name_of("--gpu-architecture=sm_%d", architecture);
    nvrtcProgram program;
    if (!NVRTC(nvrtcCreateProgram, &program, kernel_source, "kernels.cu", 0, NULL, NULL))
        return false;
    const bool compiled =
        api.nvrtcCompileProgram(program, 1, (const char *[]){target.text}) == NVRTC_SUCCESS;
    char *output =
        compiled ? take_output(device, program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
                 : take_output(device, program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    if (output && !compiled)
        device_fail(device, "NVRTC cannot compile for sm_%d: %s", architecture, output);
    bool loaded = !device->has_failed && DRIVER(cuModuleLoadData, &self->module, output);
    free(output);
    api.nvrtcDestroyProgram(&program);
    for (size_t i = 0; loaded && i < KERNEL_COUNT; i++)
        loaded = DRIVER(cuModuleGetFunction, &self->functions[i], self->module, kernel_names[i]);
    return loaded;
}

static void open_device(struct device *device, size_t index)
{
    struct cuda *self = cuda_of(device);
    char model[64] = "";
    int major = 0, minor = 0;
    if (!DRIVER(cuDeviceGet, &self->ordinal, (int)index) ||
        !DRIVER(cuDeviceGetName, model, sizeof model - 1, self->ordinal) ||
        !DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                self->ordinal) ||
        !DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                self->ordinal))
        return;
    device->name = name_of("cuda:%zu (%s)", index, model);
    device->caveat =
        "the CUDA engine has not been run on real hardware by its makers; a small step "
        "on this device has just agreed with the CPU's";
    device->has_tensor_cores = major >= 8; /* Earlier ones lack bfloat16. */
    if (load_nvrtc(device, 10 * major + minor) &&
        DRIVER(cuDevicePrimaryCtxRetain, &self->context, self->ordinal) &&
        DRIVER(cuCtxSetCurrent, self->context) &&
        DRIVER(cuStreamCreate, &self->stream, CU_STREAM_NON_BLOCKING) &&
        DRIVER(cuStreamCreate, &self->aside, CU_STREAM_NON_BLOCKING) &&
        DRIVER(cuEventCreate, &self->event, CU_EVENT_DISABLE_TIMING) &&
        DRIVER(cuMemAllocHost_v2, (void **)&self->pinned, PINNED_BYTES) &&
        compile(device, 10 * major + minor))
        DRIVER(cuMemGetInfo_v2, &device->spare_bytes, &device->largest_buffer);
}

static void close_device(struct device *device)
{
    struct cuda *self = cuda_of(device);
    if (self->pinned)
        api.cuMemFreeHost(self->pinned);
    if (self->event)
        api.cuEventDestroy_v2(self->event);
    if (self->aside)
        api.cuStreamDestroy_v2(self->aside);
    if (self->module)
        api.cuModuleUnload(self->module);
    if (self->stream)
        api.cuStreamDestroy_v2(self->stream);
    if (self->context)
        api.cuDevicePrimaryCtxRelease_v2(self->ordinal);
}

static void measure(struct device *device)
{
    size_t total;
    DRIVER(cuMemGetInfo_v2, &device->spare_bytes, &total);
}

static void allocate_buffer(struct device *device, struct buffer *buffer)
{
    const CUresult result = api.cuMemAlloc_v2(&buffer->address, buffer->bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        device_fail(device, "its memory has run out; other workers or programs may be using it");
    buffer->is_reserved = driver_did(device, "cuMemAlloc", result);
}

static void release(struct device *device, struct buffer *buffer)
{
    DRIVER(cuStreamSynchronize, cuda_of(device)->stream);
    DRIVER(cuMemFree_v2, buffer->address);
}

static void clear(struct device *device, const struct buffer *buffer)
{
    DRIVER(cuMemsetD8Async, buffer->address, 0, buffer->bytes, cuda_of(device)->stream);
}

static bool wait_for_queue(struct device *device)
{
    cuda_of(device)->pinned_used = 0;
    return DRIVER(cuStreamSynchronize, cuda_of(device)->stream);
}

static void upload(struct device *device, const struct buffer *to, size_t offset, const void *from,
                   size_t bytes)
{
    struct cuda *self = cuda_of(device);
    for (size_t done = 0, now; done < bytes; done += now) {
        now = min_size(bytes - done, PINNED_BYTES / 4);
        if (self->pinned_used + now > PINNED_BYTES && !wait_for_queue(device))
            return;
        DRIVER(cuMemcpyHtoDAsync_v2, to->address + offset + done,
               memcpy(self->pinned + self->pinned_used, (const char *)from + done, now), now,
               self->stream);
        self->pinned_used += round_up(now, 256);
    }
}

/* Any uploads will have been read by the time that this writes over them. */
static void download(struct device *device, const struct buffer *from, size_t offset, void *to,
                     size_t bytes)
{
    const struct cuda *self = cuda_of(device);
    for (size_t done = 0, now; done < bytes; done += now) {
        now = min_size(bytes - done, PINNED_BYTES);
        if (!DRIVER(cuMemcpyDtoHAsync_v2, self->pinned, from->address + offset + done, now,
                    self->stream) ||
            !wait_for_queue(device))
            return;
        memcpy((char *)to + done, self->pinned, now);
    }
}

static void launch(struct device *device, const struct launch *launch)
{
    const struct cuda *self = cuda_of(device);
    const unsigned teams = GROUP_THREADS / launch->members;
    CUdeviceptr addresses[MAX_KERNEL_ARRAYS];
    void *parameters[2 + MAX_KERNEL_ARRAYS] = {(void *)&launch->teams, (void *)launch->arguments};
    for (size_t i = 0; i < launch->array_count; i++) {
        addresses[i] = launch->arrays[i] ? launch->arrays[i]->address : 0;
        parameters[2 + i] = &addresses[i];
    }
    driver_did(device, kernel_names[launch->kernel],
               api.cuLaunchKernel(self->functions[launch->kernel],
                                  (unsigned)divide_up(launch->teams, teams), 1, 1, teams,
                                  launch->members, 1, 0,
                                  self->is_aside ? self->aside : self->stream, parameters, NULL));
}

static void follow(struct device *device, CUstream follower, CUstream leader)
{
    if (DRIVER(cuEventRecord, cuda_of(device)->event, leader))
        DRIVER(cuStreamWaitEvent, follower, cuda_of(device)->event, 0);
}

static void change_lane(struct device *device, enum lane lane)
{
    struct cuda *self = cuda_of(device);
    self->is_aside = lane == LANE_ASIDE;
    if (lane == LANE_ASIDE)
        follow(device, self->aside, self->stream);
    else if (lane == LANES_JOINED && self->has_forked)
        follow(device, self->stream, self->aside);
    self->has_forked = lane == LANE_MAIN ? self->has_forked : self->is_aside;
}

static void begin_recording(struct device *device)
{
    DRIVER(cuStreamBeginCapture_v2, cuda_of(device)->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void *end_recording(struct device *device)
{
    CUgraph graph = NULL;
    CUgraphExec recording = NULL;
    if (DRIVER(cuStreamEndCapture, cuda_of(device)->stream, &graph)) {
        DRIVER(cuGraphInstantiateWithFlags, &recording, graph, 0);
        api.cuGraphDestroy(graph);
    }
    return recording;
}

static void replay(struct device *device, void *recording)
{
    DRIVER(cuGraphLaunch, recording, cuda_of(device)->stream);
}

static void forget(struct device *device, void *recording)
{
    DRIVER(cuGraphExecDestroy, recording);
}

const struct runtime cuda_runtime = {
    "cuda",          sizeof(struct cuda),
    count,           open_device,
    close_device,    measure,
    allocate_buffer, release,
    clear,           upload,
    download,        launch,
    change_lane,     begin_recording,
    end_recording,   replay,
    forget,
};
