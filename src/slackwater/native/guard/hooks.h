/* The driver's functions that the guard takes, each with its handler and, if it allocates, what it needs. */
#pragma once

#include "call.h"

#define WITH_PER_THREAD_FORM(X, name, handler, need) X(name, handler, need) X(name##_ptsz, handler, need)

#define HOOKS(X) \
    X(cuMemAlloc_v2, allocate, need_plain) \
    X(cuMemAllocManaged, allocate, need_plain) \
    X(cuMemAllocPitch_v2, allocate, need_pitched) \
    WITH_PER_THREAD_FORM(X, cuMemAllocAsync, allocate, need_async) \
    WITH_PER_THREAD_FORM(X, cuMemAllocFromPoolAsync, allocate, need_from_pool) \
    X(cuMemCreate, allocate, need_physical) \
    X(cuArrayCreate_v2, allocate, need_array) \
    X(cuArray3DCreate_v2, allocate, need_array_3d) \
    X(cuMipmappedArrayCreate, allocate, need_mipmaps) \
    /* Contexts. */ \
    X(cuDevicePrimaryCtxRetain, retain_primary_context, need_on_device_1) \
    X(cuCtxCreate_v2, allocate, need_on_device_2) \
    X(cuCtxCreate_v3, allocate, need_on_device_4) \
    X(cuCtxCreate_v4, allocate, need_on_device_3) \
    X(cuGreenCtxCreate, allocate, need_on_device_2) \
    X(cuCtxSetLimit, allocate, need_some) \
    /* Code and graphs. */ \
    X(cuModuleLoad, allocate, need_some) \
    X(cuModuleLoadData, allocate, need_some) \
    X(cuModuleLoadDataEx, allocate, need_some) \
    X(cuModuleLoadFatBinary, allocate, need_some) \
    X(cuLibraryLoadData, allocate, need_some) \
    X(cuLibraryLoadFromFile, allocate, need_some) \
    X(cuGraphInstantiate, allocate, need_some) \
    X(cuGraphInstantiate_v2, allocate, need_some) \
    X(cuGraphInstantiateWithFlags, allocate, need_some) \
    WITH_PER_THREAD_FORM(X, cuGraphInstantiateWithParams, allocate, need_some) \
    WITH_PER_THREAD_FORM(X, cuGraphUpload, upload_graph, need_some) \
    WITH_PER_THREAD_FORM(X, cuGraphLaunch, upload_graph, need_some) \
    /* Code is loaded lazily, by whichever of these comes first. */ \
    X(cuModuleGetFunction, allocate_rarely, need_some) \
    X(cuModuleGetGlobal_v2, allocate_rarely, need_some) \
    X(cuLibraryGetKernel, allocate_rarely, need_some) \
    X(cuLibraryGetModule, allocate_rarely, need_some) \
    X(cuLibraryGetGlobal, allocate_rarely, need_some) \
    X(cuLibraryGetManaged, allocate_rarely, need_some) \
    X(cuLibraryGetUnifiedFunction, allocate_rarely, need_some) \
    X(cuLibraryEnumerateKernels, allocate_rarely, need_some) \
    X(cuKernelGetFunction, allocate_rarely, need_some) \
    X(cuKernelGetAttribute, allocate_rarely, need_on_device_3) \
    X(cuKernelSetAttribute, allocate_rarely, need_on_device_3) \
    X(cuKernelSetCacheConfig, allocate_rarely, need_on_device_2) \
    X(cuFuncLoad, allocate_rarely, need_some) \
    X(cuFuncGetAttribute, allocate_rarely, need_some) \
    X(cuFuncSetAttribute, allocate_rarely, need_some) \
    X(cuFuncSetCacheConfig, allocate_rarely, need_some) \
    X(cuGraphAddKernelNode, allocate_rarely, need_some) \
    X(cuGraphAddKernelNode_v2, allocate_rarely, need_some) \
    X(cuOccupancyMaxActiveClusters, allocate_rarely, need_some) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, allocate_rarely, need_some) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, allocate_rarely, need_some) \
    WITH_PER_THREAD_FORM(X, cuLaunchKernel, allocate_rarely, need_some) \
    WITH_PER_THREAD_FORM(X, cuLaunchKernelEx, allocate_rarely, need_some) \
    WITH_PER_THREAD_FORM(X, cuLaunchCooperativeKernel, allocate_rarely, need_some) \
    /* These take a little, for page tables and the like. */ \
    X(cuMemMap, map_physical, need_some) \
    X(cuMemSetAccess, allocate_rarely, need_some) \
    X(cuMemPoolCreate, create_pool, need_some) \
    X(cuCtxEnablePeerAccess, allocate_rarely, need_some) \
    X(cuStreamCreate, allocate_rarely, need_some) \
    X(cuStreamCreateWithPriority, allocate_rarely, need_some) \
    X(cuEventCreate, allocate_rarely, need_some) \
    /* Bookkeeping. */ \
    X(cuDeviceGetDefaultMemPool, get_pool, NULL) \
    X(cuDeviceGetMemPool, get_pool, NULL) \
    X(cuMemFree_v2, free_pointer, NULL) \
    WITH_PER_THREAD_FORM(X, cuMemFreeAsync, free_pointer, NULL) \
    X(cuArrayDestroy, free_array, NULL) \
    X(cuMipmappedArrayDestroy, free_array, NULL) \
    X(cuMemRelease, release_physical, NULL) \
    X(cuMemUnmap, unmap_physical, NULL) \
    X(cuGraphExecDestroy, destroy_graph, NULL) \
    X(cuCtxDestroy_v2, destroy_context, NULL) \
    X(cuDevicePrimaryCtxRelease, end_primary_context, NULL) \
    X(cuDevicePrimaryCtxRelease_v2, end_primary_context, NULL) \
    X(cuDevicePrimaryCtxReset, end_primary_context, NULL) \
    X(cuDevicePrimaryCtxReset_v2, end_primary_context, NULL) \
    /* Queries. */ \
    X(cuMemGetInfo_v2, report_cuda_memory, NULL) \
    X(cuDeviceTotalMem_v2, report_card_size, NULL) \
    X(nvmlDeviceGetMemoryInfo, report_nvml_memory, NULL) \
    X(nvmlDeviceGetMemoryInfo_v2, report_nvml_memory_v2, NULL) \
    X(cuGetProcAddress, get_proc_address, NULL) \
    X(cuGetProcAddress_v2, get_proc_address, NULL)

#define DECLARE_HANDLER(name, handler, need) int handler(const struct call *call);
HOOKS(DECLARE_HANDLER)

const struct hook *hook_named(const char *name); /* or NULL */

/* What a program gets in place of a function that it has looked up. */
void *guarded_form(const struct hook *hook, void *target);

/* What the function exported under this hook's name passes calls on to; NULL while there is no driver. */
void *behind_export(const struct hook *hook);
bool is_export(const struct hook *hook, const void *function);
