#include "cuda/driver.h"

#define AS_DESCRIPTION(name, code, text) {name, #name, text},

static const struct description {
    CUresult result;
    const char *name, *text;
} descriptions[] = {CUDA_RESULTS(AS_DESCRIPTION)};

static struct description describe(CUresult result)
{
    for (size_t i = 0; i < LENGTH(descriptions); i++)
        if (descriptions[i].result == result)
            return descriptions[i];
    return (struct description){result, NULL, NULL};
}

EXPORT CUresult cuGetErrorName(CUresult result, const char **name)
{
    REQUIRE(name, CUDA_ERROR_INVALID_VALUE);
    *name = describe(result).name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuGetErrorString(CUresult result, const char **text)
{
    REQUIRE(text, CUDA_ERROR_INVALID_VALUE);
    *text = describe(result).text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult result_of(enum ledger_outcome outcome)
{
    static const CUresult results[] = {
        [LEDGER_DONE] = CUDA_SUCCESS,
        [LEDGER_NO_ROOM] = CUDA_ERROR_OUT_OF_MEMORY,
        [LEDGER_CARD_REFUSES] = CUDA_ERROR_DEVICE_UNAVAILABLE,
        [LEDGER_FAILED] = CUDA_ERROR_OPERATING_SYSTEM,
    };
    return results[outcome];
}
