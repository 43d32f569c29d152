/* The handlers of calls that take or give back memory. Only a borrower has records of memory. */
#include "borrower.h"
#include "driver.h"
#include "hooks.h"
#include "needs.h"
#include "owner.h"

int allocate(const struct call *call)
{
    return loan_bytes() ? allocate_within_loan(call) : allocate_through_gate(call);
}

/* These are too frequent for the gate, and take too little to spoil a restore. */
int allocate_rarely(const struct call *call)
{
    int result = forward(call);
    if (result != OUT_OF_MEMORY)
        return result;
    return loan_bytes() ? retry_when_loan_is_free(call, 0) : retry_with_room(call);
}

/* A graph takes its memory at its first upload or launch. Later launches must not wait for a restore. */
int upload_graph(const struct call *call)
{
    struct record graph = {.kind = UPLOADED_GRAPH, .handle = call->argument[0]};
    if (find_record(graph.kind, graph.handle, &graph))
        return allocate_rarely(call);
    int result = allocate(call);
    if (result == SUCCESS)
        put_record(graph);
    return result;
}

int destroy_graph(const struct call *call)
{
    struct record graph;
    take_record(UPLOADED_GRAPH, call->argument[0], &graph);
    return forward(call);
}

static word output(const struct call *call)
{
    return *(const word *)call->argument[0];
}

int create_pool(const struct call *call)
{
    int result = allocate_rarely(call);
    if (result == SUCCESS)
        put_record((struct record){POOL, output(call), .device = device_in_properties(call->argument[1])});
    return result;
}

int get_pool(const struct call *call)
{
    int result = forward(call);
    if (result == SUCCESS)
        put_record((struct record){POOL, output(call), .device = (int)call->argument[1]});
    return result;
}

/* The record goes first, since another thread may get the same handle as soon as the driver has it back. */
static int release(const struct call *call, enum kind kind)
{
    struct record record;
    if (!loan_bytes() || !take_record(kind, call->argument[0], &record))
        return forward(call);
    int result = forward(call);
    record.released |= result == SUCCESS;
    if (record.released && !record.mapped_at)
        return_bytes(record.bytes);
    else
        put_record(record);
    return result;
}

int free_pointer(const struct call *call)
{
    return release(call, POINTER);
}

int free_array(const struct call *call)
{
    return release(call, ARRAY);
}

int release_physical(const struct call *call)
{
    return release(call, PHYSICAL);
}

int map_physical(const struct call *call)
{
    struct record record;
    int result = allocate_rarely(call);
    if (result == SUCCESS && loan_bytes() && take_record(PHYSICAL, call->argument[3], &record)) {
        record.mapped_at = call->argument[0];
        put_record(record);
    }
    return result;
}

int unmap_physical(const struct call *call)
{
    int result = forward(call);
    if (result == SUCCESS && loan_bytes())
        unmap_records(call->argument[0], call->argument[1]);
    return result;
}

int destroy_context(const struct call *call)
{
    int result = forward(call);
    if (result == SUCCESS && loan_bytes())
        drop_records_of(call->argument[0]);
    return result;
}

int retain_primary_context(const struct call *call)
{
    /* Libraries retain it again and again, which only counts its users. */
    int result = primary_context_is_active((int)call->argument[1]) ? allocate_rarely(call) : allocate(call);
    if (result == SUCCESS && loan_bytes())
        put_record((struct record){PRIMARY_CONTEXT, (int)call->argument[1], .context = output(call)});
    return result;
}

int end_primary_context(const struct call *call)
{
    struct record primary;
    int device = call->argument[0], result = forward(call);
    if (result == SUCCESS && find_record(PRIMARY_CONTEXT, device, &primary) &&
        !primary_context_is_active(device))
        drop_records_of(primary.context);
    return result;
}
