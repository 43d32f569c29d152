/* In a flash job the guard holds the process to its loan. It opens no file that CRIU would have to save. */
#pragma once

#include "call.h"

uint64_t loan_bytes(void); /* 0 in an owner */
uint64_t loan_left(void);
int allocate_within_loan(const struct call *call);

/* For a call that the driver has just refused, though these bytes were reserved for it. */
int retry_when_loan_is_free(const struct call *call, uint64_t reserved);
