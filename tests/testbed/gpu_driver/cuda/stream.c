/* Streams are only handles: work is done when it is submitted. */
#include <stdlib.h>

#include "cuda/driver.h"

#define LAST_DEFAULT_STREAM 2 /* the null, the legacy and the per-thread stream are 0, 1 and 2 */

struct stream {
    struct context *context;
    struct stream *next;
};

static struct stream *streams;

static struct stream **link_to(const struct stream *stream)
{
    struct stream **link = &streams;
    while (*link && *link != stream)
        link = &(*link)->next;
    return link;
}

static void destroy(struct stream **link)
{
    struct stream *stream = *link;
    *link = stream->next;
    free(stream);
}

CUresult context_of_stream(const struct stream *stream, struct context **context)
{
    if ((uintptr_t)stream <= LAST_DEFAULT_STREAM)
        return current_context(context);
    REQUIRE(*link_to(stream), CUDA_ERROR_INVALID_HANDLE);
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult check_stream(const struct stream *stream)
{
    struct context *context;
    return context_of_stream(stream, &context);
}

void destroy_streams_of(const struct context *context)
{
    for (struct stream **link = &streams; *link;) {
        if ((*link)->context == context)
            destroy(link);
        else
            link = &(*link)->next;
    }
}

EXPORT CUresult cuStreamCreate(struct stream **created, unsigned flags)
{
    CONTEXT_CALL();
    REQUIRE(created && flags <= 1, CUDA_ERROR_INVALID_VALUE);
    struct stream *stream = malloc(sizeof *stream);
    REQUIRE(stream, CUDA_ERROR_OUT_OF_MEMORY);
    *stream = (struct stream){context, streams};
    *created = streams = stream;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamDestroy_v2(struct stream *stream)
{
    DRIVER_CALL();
    struct stream **link = link_to(stream);
    REQUIRE(*link, CUDA_ERROR_INVALID_HANDLE);
    destroy(link);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamGetCtx(struct stream *stream, struct context **context)
{
    DRIVER_CALL();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    return context_of_stream(stream, context);
}

EXPORT CUresult cuStreamSynchronize(struct stream *stream)
{
    DRIVER_CALL();
    return check_stream(stream);
}

EXPORT CUresult cuStreamQuery(struct stream *stream)
{
    return cuStreamSynchronize(stream);
}

/* With no kernels, this is how a program has work in progress that a checkpoint's lock must wait for. */
EXPORT CUresult cuLaunchHostFunc(struct stream *stream, void (*function)(void *), void *argument)
{
    DRIVER_CALL();
    TRY(check_stream(stream));
    REQUIRE(function, CUDA_ERROR_INVALID_VALUE);
    run_beside_other_calls(function, argument);
    return CUDA_SUCCESS;
}
