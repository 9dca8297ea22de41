/* A STAND-IN for the CUDA runtime, the driver and libnccl, on which a CUDA build of torch runs its real
 * ProcessGroupNCCL, and RETURNN its unpatched engine.
 *
 * It computes nothing: kernels do not run, and NCCL talks to no peer. Device memory is host memory, and copies work.
 * So it shows control flow alone: which backend gets a call, splits, teardown and crashes.
 *
 * tests/support/stub_runtime.py builds and preloads it. There are as many GPUs as CUDA_VISIBLE_DEVICES names.
 * `stub_calls(name)` says how often a function marked COUNTED has been called.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <driver_types.h>

enum { SUCCESS = 0, NO_DEVICE = 100, PAGE = 4096 };
static const size_t MEMORY = (size_t)8 << 30;

/* ---- Counting ---- */

#define COUNTED(name) __atomic_add_fetch(&name##_calls, 1, __ATOMIC_RELAXED)
#define COUNTER(name) int name##_calls;
#define COUNTS_ONLY(name) COUNTER(name) int name(void) { COUNTED(name); return SUCCESS; }
#define SUCCEEDS(name) int name(void) { return SUCCESS; }

int stub_calls(const char *name) {
    char symbol[100] = "";
    int *count = dlsym(RTLD_DEFAULT, strcat(strncat(symbol, name, 90), "_calls"));
    return count ? *count : -1;
}

/* ---- Devices ---- */

static __thread int current_device;

COUNTER(cudaGetDeviceCount)
int cudaGetDeviceCount(int *count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    COUNTED(cudaGetDeviceCount);
    *count = visible && *visible && !getenv("STUB_GPUS_HAVE_FAILED");
    for (const char *letter = visible; *count && *letter; letter++)
        *count += *letter == ',';
    return *count ? SUCCESS : NO_DEVICE;
}

int cudaGetDevice(int *device) { *device = current_device; return SUCCESS; }

int cudaSetDevice(int device) {
    int count;
    cudaGetDeviceCount(&count);
    if (device >= count)
        return cudaErrorInvalidDevice;
    current_device = device;
    return SUCCESS;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties) {
    *properties = (struct cudaDeviceProp){
        .name = "stub runtime",
        .major = 8,
        .totalGlobalMem = MEMORY,
        .sharedMemPerBlock = 48 << 10,
        .multiProcessorCount = 4,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {1 << 30, 65535, 65535},
    };
    return SUCCESS;
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties) { return cudaGetDeviceProperties(properties); }
int cudaDeviceGetAttribute(int *value) { *value = 1; return SUCCESS; }
int cudaDriverGetVersion(int *version) { *version = 99000; return SUCCESS; }
int cudaRuntimeGetVersion(int *version) { *version = STUB_CUDA_VERSION; return SUCCESS; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = 0; *active = 1; return SUCCESS; }
int cuCtxGetCurrent(void **context) { *context = &current_device; return SUCCESS; }
SUCCEEDS(cuInit) SUCCEEDS(cudaDeviceGetPCIBusId) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(any_other_driver_function)

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, long flags, int *status) {
    *function = dlsym(RTLD_DEFAULT, name) ?: (void *)any_other_driver_function;
    if (status)
        *status = SUCCESS;
    return SUCCESS;
}

/* ---- Memory, which is never freed ---- */

int cudaMalloc(void **memory, size_t bytes) {
    *memory = (void *)(((size_t)calloc(1, bytes + PAGE) + PAGE - 1) / PAGE * PAGE);
    return SUCCESS;
}

int cudaHostAlloc(void **memory, size_t bytes) { return cudaMalloc(memory, bytes); }
int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = MEMORY; return SUCCESS; }
int cudaMemcpy(void *to, const void *from, size_t bytes) { memmove(to, from, bytes); return SUCCESS; }
int cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaMemsetAsync(void *to, int value, size_t bytes) { memset(to, value, bytes); return SUCCESS; }
int cudaPointerGetAttributes(struct cudaPointerAttributes *found) { memset(found, 0, sizeof *found); return SUCCESS; }
SUCCEEDS(cudaFree) SUCCEEDS(cudaFreeHost) SUCCEEDS(cudaHostRegister) SUCCEEDS(cudaHostUnregister)

/* ---- Streams, events and kernels: all is done at once ---- */

static int new_handle(void **handle) { *handle = malloc(1); return SUCCESS; }
int cudaStreamCreateWithPriority(void **stream) { return new_handle(stream); }
int cudaEventCreateWithFlags(void **event) { return new_handle(event); }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -5; return SUCCESS; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return SUCCESS; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }
int cudaStreamGetCaptureInfo_v2(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }
COUNTS_ONLY(cudaStreamSynchronize) COUNTS_ONLY(cudaDeviceSynchronize)
SUCCEEDS(cudaStreamQuery) SUCCEEDS(cudaStreamWaitEvent) SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(cudaEventRecord) SUCCEEDS(cudaEventRecordWithFlags) SUCCEEDS(cudaEventQuery) SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaEventElapsedTime) SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaLaunchKernel) SUCCEEDS(cudaLaunchKernelExC) SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(__cudaLaunchKernel) SUCCEEDS(__cudaGetKernel)
SUCCEEDS(__cudaPushCallConfiguration) SUCCEEDS(__cudaPopCallConfiguration)

/* ---- NCCL ---- */

typedef struct { int size, rank; } Communicator;
typedef struct { char bytes[128]; } UniqueId;

static int new_communicator(Communicator **made, int size, int rank) {
    *made = malloc(sizeof **made);
    **made = (Communicator){size, rank};
    return SUCCESS;
}

int ncclGetUniqueId(UniqueId *id) { memset(id, 7, sizeof *id); return SUCCESS; }

COUNTER(ncclCommInitRank)
int ncclCommInitRank(Communicator **made, int size, UniqueId id, int rank) {
    COUNTED(ncclCommInitRank);
    return new_communicator(made, size, rank);
}

int ncclCommInitRankConfig(Communicator **made, int size, UniqueId id, int rank) {
    return ncclCommInitRank(made, size, id, rank);
}

COUNTER(ncclCommSplit)
int ncclCommSplit(Communicator *parent, int colour, int key, Communicator **made) {
    COUNTED(ncclCommSplit);
    *made = NULL;
    return colour < 0 ? SUCCESS : new_communicator(made, parent->size, key);
}

int ncclCommCount(Communicator *communicator, int *size) { *size = communicator->size; return SUCCESS; }
int ncclCommUserRank(Communicator *communicator, int *rank) { *rank = communicator->rank; return SUCCESS; }
int ncclCommGetAsyncError(Communicator *communicator, int *error) { *error = SUCCESS; return SUCCESS; }

/* Every peer is taken to have sent what this rank did, which gets DDP past its comparison of the models. */
static const size_t ITEM_BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2}; /* by ncclDataType_t */

COUNTER(ncclAllGather)
int ncclAllGather(const char *from, char *to, size_t count, int type, Communicator *communicator) {
    size_t bytes = count * ITEM_BYTES[type];
    COUNTED(ncclAllGather);
    for (int peer = 0; peer < communicator->size; peer++)
        memmove(to + peer * bytes, from, bytes);
    return SUCCESS;
}

/* torch 2.16 gathers a list by a group of broadcasts, one from each rank. */
static __thread struct { char *targets[64]; const char *own; size_t bytes; int count; } gathering;

COUNTER(ncclBroadcast)
int ncclBroadcast(const char *from, char *to, size_t count, int type, int root, Communicator *communicator) {
    COUNTED(ncclBroadcast);
    if (root == communicator->rank) {
        gathering.own = from;
        gathering.bytes = count * ITEM_BYTES[type];
    }
    gathering.targets[gathering.count++ % 64] = to;
    return SUCCESS;
}

int ncclGroupStart(void) { gathering.own = NULL; gathering.count = 0; return SUCCESS; }

int ncclGroupEnd(void) {
    for (int index = 0; gathering.own && index < gathering.count; index++)
        memmove(gathering.targets[index], gathering.own, gathering.bytes);
    return ncclGroupStart();
}

COUNTS_ONLY(ncclAllReduce) COUNTS_ONLY(ncclBcast) COUNTS_ONLY(ncclReduce)
COUNTS_ONLY(ncclReduceScatter) COUNTS_ONLY(ncclSend) COUNTS_ONLY(ncclRecv)
COUNTS_ONLY(ncclCommAbort) COUNTS_ONLY(ncclCommDestroy)
SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclCommRegister) SUCCEEDS(ncclCommDeregister)
