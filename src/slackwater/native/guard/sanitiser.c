/* AddressSanitizer ends a program if any library is loaded before it, for fear of a malloc. We have none. */
#include "call.h"

EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
