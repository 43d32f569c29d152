#include "cuda/migration.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static const struct card *find_by_uuid(const struct cards *cards, const unsigned char uuid[16])
{
    for (int i = 0; i < cards->count; i++) {
        unsigned char candidate[16];
        uuid_bytes(&cards->at[i], candidate);
        if (memcmp(candidate, uuid, sizeof candidate) == 0)
            return &cards->at[i];
    }
    return NULL;
}

static const unsigned char *paired_with(const unsigned char uuid[16], const struct gpu_pair *pairs,
                                        unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (memcmp(pairs[i].old_uuid, uuid, sizeof pairs[i].old_uuid) == 0)
            return pairs[i].new_uuid;
    return count == 0 ? uuid : NULL;
}

CUresult choose_cards(int pid, const struct control *control, const struct gpu_pair *pairs, unsigned count,
                      struct cards *chosen)
{
    const struct cards *old = &control->cards;
    REQUIRE(count == 0 || (pairs && count == (unsigned)old->count), CUDA_ERROR_INVALID_VALUE);

    /* It is the target that opens the device files, in whichever container it is now. */
    char device_dir[PATH_MAX];
    snprintf(device_dir, sizeof device_dir, "/proc/%d/root%s", pid, control->device_dir);
    struct cards of_node, of_container;
    REQUIRE(read_node_cards(&of_node), CUDA_ERROR_OPERATING_SYSTEM);
    REQUIRE(read_container_cards(&of_container, device_dir), CUDA_ERROR_OPERATING_SYSTEM);

    for (chosen->count = 0; chosen->count < old->count; chosen->count++) {
        const struct card *from = &old->at[chosen->count];
        unsigned char own[16];
        uuid_bytes(from, own);
        const unsigned char *uuid = paired_with(own, pairs, count);
        const struct card *to = uuid ? find_by_uuid(&of_node, uuid) : NULL;
        REQUIRE(to && !find_by_uuid(chosen, uuid), CUDA_ERROR_INVALID_VALUE);
        REQUIRE(strcmp(to->model, from->model) == 0, CUDA_ERROR_INVALID_VALUE);
        REQUIRE(find_by_uuid(&of_container, uuid), CUDA_ERROR_NOT_SUPPORTED);
        chosen->at[chosen->count] = *to;
    }
    return CUDA_SUCCESS;
}
