#pragma once

/* On failure errno is ESRCH for no such process, and ENODATA for no such file. */
int open_memfd_of(int pid, const char *name);
