/* The guard's own use of the dynamic loader and of the driver. */
#pragma once

#include <dlfcn.h>

#include "call.h"
#include "protocol.h"

#define NO_DEVICE (-1)

typedef void *lookup_function(void *handle, const char *name);

/* The dlsym that a program would call without the guard. */
lookup_function *next_dlsym(void);

/* The next function of this name, or NULL. It never loads the driver. */
void *driver_symbol(void *_Atomic *cache, const char *name);
void load_driver_of(const char *name);

word current_context(void); /* or 0 */
int current_device(void);
int device_of_stream(word stream);
bool free_on_current_device(uint64_t *bytes);
bool primary_context_is_active(int device);
bool uuid_of_device(int device, struct uuid *uuid);
bool uuid_of_nvml_device(word device, struct uuid *uuid);
