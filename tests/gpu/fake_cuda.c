/* Stands in for NVIDIA's driver and NVRTC, so that all of our CUDA side runs without a GPU. The
 * kernels are compiled as C, and their teams run one after the other, the last first. What is put
 * aside runs as late as it may.
 *
 * FAKE_CUDA_DEVICES, _ARCHITECTURE, _VERSION and _MEGABYTES describe the machine. With
 * FAKE_CUDA_WRONG its results are 0.1% off, and with FAKE_CUDA_FAILS_AT that graph is its last.
 * FAKE_CUDA_LOG names a file that gets a line for each device, kernel, graph, copy and wait. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/gpu/cuda_api.h"
#include "engine/gpu/kernels.h"
#include "kernels/activation.h"

static uint32_t thread;
#define KERNEL static void
#define FUNCTION static inline
#define GLOBAL
#define THREAD thread
#define ON_PROCESSOR

#include "engine/gpu/kernels/team.cl"

#include "engine/gpu/kernels/batch.cl"
#include "engine/gpu/kernels/window.cl"

#include "engine/gpu/kernels/map.cl"
#include "engine/gpu/kernels/norm.cl"
#include "engine/gpu/kernels/product.cl"
#include "engine/gpu/kernels/update.cl"

#define DECLARE(result, name, parameters) result name parameters;
DRIVER_FUNCTIONS(DECLARE)
NVRTC_FUNCTIONS(DECLARE)

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr): the signatures are NVIDIA's. */

enum { INVALID = 1, LAUNCH_FAILED = 719, MAX_ARGUMENT_BYTES = 128, MAX_NODES = 4096 };

/* A launch, with all its arguments copied. */
struct node {
    void (*run)(const struct node *);
    uint32_t threads, count;
    _Alignas(8) char arguments[MAX_ARGUMENT_BYTES];
    void *arrays[MAX_KERNEL_ARRAYS];
};

struct graph {
    size_t count;
    struct node nodes[MAX_NODES];
};

static struct {
    bool is_started, has_context, has_failed;
    struct graph *capture, aside;
    int streams;
    long graphs_launched;
} driver;

static long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static void note(const char *what, size_t number)
{
    const char *path = getenv("FAKE_CUDA_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%s %zu\n", what, number);
        fclose(log);
    }
}

/* For the calls that a capture does not allow. */
static CUresult state(void)
{
    return driver.has_failed                       ? LAUNCH_FAILED
           : !driver.has_context || driver.capture ? INVALID
                                                   : CUDA_SUCCESS;
}

#define ARRAYS_2 node->arrays[0], node->arrays[1]
#define ARRAYS_3 ARRAYS_2, node->arrays[2]
#define ARRAYS_4 ARRAYS_3, node->arrays[3]
#define ARRAYS_5 ARRAYS_4, node->arrays[4]
#define ARRAYS_6 ARRAYS_5, node->arrays[5]
#define ARRAYS_9 ARRAYS_6, node->arrays[6], node->arrays[7], node->arrays[8]
#define RUNNER(name, kind, arrays)                                         \
    static void run_##name(const struct node *node)                        \
    {                                                                      \
        struct kind##_arguments arguments;                                 \
        _Static_assert(sizeof arguments <= sizeof node->arguments, #name); \
        memcpy(&arguments, node->arguments, sizeof arguments);             \
        for (thread = node->threads; thread-- > 0;)                        \
            name(node->count, arguments, ARRAYS_##arrays);                 \
    }
KERNELS(RUNNER)

#define ROW(name, kind, arrays) \
    {#name, "kernel_" #name, run_##name, sizeof(struct kind##_arguments), arrays},
static const struct function {
    const char *name, *label;
    void (*run)(const struct node *);
    size_t argument_bytes, arrays;
} functions[] = {KERNELS(ROW)};

static CUresult append(struct graph *graph, const struct node *node)
{
    if (graph->count == MAX_NODES)
        return INVALID;
    graph->nodes[graph->count++] = *node;
    return CUDA_SUCCESS;
}

static CUresult add_node(const struct node *node)
{
    if (driver.capture)
        return append(driver.capture, node);
    const CUresult result = state();
    if (result == CUDA_SUCCESS)
        node->run(node);
    return result;
}

CUresult cuInit(unsigned flags)
{
    driver.is_started = setting("FAKE_CUDA_DEVICES", 1) > 0;
    return driver.is_started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* The real NVRTC asks for this, to reach the driver's cache. */
CUresult cuGetExportTable(const void **table, const void *id);
CUresult cuGetExportTable(const void **table, const void *id)
{
    *table = NULL;
    return INVALID;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)setting("FAKE_CUDA_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    *text = result == LAUNCH_FAILED ? "unspecified launch failure" : "invalid use of the fake";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = (int)setting("FAKE_CUDA_DEVICES", 1);
    return driver.is_started ? CUDA_SUCCESS : INVALID;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return ordinal < setting("FAKE_CUDA_DEVICES", 1) ? CUDA_SUCCESS : INVALID;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, "a fake");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const int architecture = (int)setting("FAKE_CUDA_ARCHITECTURE", 90);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? architecture / 10
                                                                       : architecture % 10;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    note("device", (size_t)device);
    *context = &driver;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    driver.has_context = context == &driver;
    return state();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    *stream = driver.streams++ % 2 ? (void *)&driver.aside : &driver;
    return state();
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return state();
}

CUresult cuStreamSynchronize(CUstream stream)
{
    note("wait", 0);
    return state();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    CUresult result = CUDA_SUCCESS;
    if (stream == &driver.aside)
        return result;
    for (size_t i = 0; i < driver.aside.count && result == CUDA_SUCCESS; i++)
        result = add_node(&driver.aside.nodes[i]);
    driver.aside.count = 0;
    return result;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = &driver;
    return state();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    return state();
}

CUresult cuMemAllocHost_v2(void **memory, size_t bytes)
{
    return (*memory = malloc(bytes)) ? state() : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *memory)
{
    free(memory);
    return state();
}

CUresult cuMemGetInfo_v2(size_t *spare, size_t *total)
{
    *spare = *total = (size_t)setting("FAKE_CUDA_MEGABYTES", 8000) * 1000000;
    return state();
}

/* New memory reads as NaN. */
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
    void *memory = state() == CUDA_SUCCESS && bytes > 0 ? malloc(bytes) : NULL;
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memset(memory, 0xff, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    free((void *)address);
    return state();
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    memset((void *)to, value, bytes);
    return state();
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    note("upload", bytes);
    memcpy((void *)to, from, bytes);
    return state();
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    note("download", bytes);
    memcpy(to, (void *)from, bytes);
    if (getenv("FAKE_CUDA_WRONG"))
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            ((float *)to)[i] *= 1.001F;
    return state();
}

static const char magic[] = "\177ELF";

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    *module = &driver;
    return memcmp(image, magic, strlen(magic)) == 0 ? state() : INVALID;
}

CUresult cuModuleUnload(CUmodule module)
{
    return state();
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = NULL;
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        if (strcmp(functions[i].name, name) == 0)
            *function = (void *)&functions[i];
    return *function ? state() : INVALID;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra)
{
    const struct function *function = handle;
    struct node node = {function->run, blocks * threads, *(uint32_t *)parameters[0]};
    note(function->label, node.count);
    memcpy(node.arguments, parameters[1], function->argument_bytes);
    for (size_t i = 0; i < function->arrays; i++)
        node.arrays[i] = (void *)*(CUdeviceptr *)parameters[2 + i];
    if (blocks == 0 || threads * threads_y != GROUP_THREADS)
        return INVALID;
    return stream == &driver.aside ? append(&driver.aside, &node) : add_node(&node);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    const CUresult result = state();
    if (result == CUDA_SUCCESS)
        driver.capture = calloc(1, sizeof *driver.capture);
    return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = driver.capture;
    driver.capture = NULL;
    return *graph && driver.aside.count == 0 ? CUDA_SUCCESS : INVALID;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *copy, CUgraph graph, unsigned long long flags)
{
    const size_t count = ((struct graph *)graph)->count;
    note("recorded", count);
    *copy = memcpy(malloc(sizeof(struct graph)), graph,
                   offsetof(struct graph, nodes) + count * sizeof(struct node));
    return CUDA_SUCCESS;
}

/* Like a real fault, one that is asked for shows only at the next call. */
CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream)
{
    const struct graph *graph = handle;
    const CUresult result = state();
    note("replayed", graph->count);
    driver.has_failed |= ++driver.graphs_launched == setting("FAKE_CUDA_FAILS_AT", 0);
    for (size_t i = 0; !driver.has_failed && i < graph->count; i++)
        graph->nodes[i].run(&graph->nodes[i]);
    return result;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph)
{
    return cuGraphDestroy(graph);
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return "invalid use of the fake";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int headers, const char *const *texts, const char *const *names)
{
    *program = &driver;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size)
{
    return INVALID;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log)
{
    return INVALID;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size)
{
    *size = sizeof magic;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *image)
{
    memcpy(image, magic, sizeof magic);
    return NVRTC_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr) */
