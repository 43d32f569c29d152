/* Graphs of one allocation node, which takes its room at the first upload or launch and keeps it. */
#include <stdlib.h>

#include "cuda/location.h"

/* It stands for its node and its executable form too. */
struct graph {
    CUdevice device;
    size_t bytes;
    bool holds_room;
};

struct allocation_node {
    struct properties pool;
    char rest_of_pool[72];
    const void *peers;
    size_t peer_count, bytes;
    CUdeviceptr start;
};

EXPORT CUresult cuGraphCreate(struct graph **graph, unsigned flags)
{
    DRIVER_CALL();
    REQUIRE(graph && flags == 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(*graph = calloc(1, sizeof **graph), CUDA_ERROR_OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphAddMemAllocNode(struct graph **node, struct graph *graph, const void *dependencies,
                                       size_t count, struct allocation_node *allocation)
{
    DRIVER_CALL();
    REQUIRE(node && graph && allocation && (dependencies || count == 0), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(graph->bytes == 0, CUDA_ERROR_NOT_SUPPORTED);
    TRY(check_properties(&allocation->pool));
    TRY(take_memory(&allocation->start, allocation->bytes, ONLY_RESERVED, 0, NULL));
    *graph = (struct graph){allocation->pool.device, allocation->bytes, false};
    *node = graph;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphInstantiateWithFlags(struct graph **executable, struct graph *graph, uint64_t flags)
{
    (void)flags;
    CONTEXT_CALL();
    REQUIRE(executable && graph, CUDA_ERROR_INVALID_VALUE);
    *executable = graph;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphUpload(struct graph *graph, struct stream *stream)
{
    DRIVER_CALL();
    REQUIRE(graph, CUDA_ERROR_INVALID_VALUE);
    TRY(check_stream(stream));
    if (!graph->holds_room)
        TRY(charge_device(graph->device, graph->bytes));
    graph->holds_room = true;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphLaunch(struct graph *graph, struct stream *stream)
{
    return cuGraphUpload(graph, stream);
}

PER_THREAD_FORM(cuGraphLaunch, (struct graph *graph, void *stream), graph, stream)
