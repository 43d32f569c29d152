/* dlsym and cuGetProcAddress, through which the CUDA runtime and most other programs find the driver. */
#include <stdio.h>
#include <string.h>

#include "driver.h"
#include "hooks.h"

static void *look_up_guarded(void *handle, const char *name)
{
    const struct hook *hook = hook_named(name);
    bool has_driver = behind_export(hook);
    void *found = next_dlsym()(handle, name);
    if (!is_export(hook, found))
        return found ? guarded_form(hook, found) : NULL;
    /* A probe for the driver must not find the guard. Asking libdl fails, and sets dlerror. */
    return has_driver ? found : next_dlsym()(dlopen("libdl.so.2", RTLD_LAZY), name);
}

__attribute__((noinline)) static lookup_function *choose_lookup(void *handle, const char *name)
{
    /* No strncmp yet: a sanitiser may be looking for that very function. */
    bool may_be_hooked = name && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
    const struct hook *hook = may_be_hooked ? hook_named(name) : NULL;
    if (!hook || handle == RTLD_NEXT || (handle == RTLD_DEFAULT && behind_export(hook)))
        return next_dlsym();
    return look_up_guarded;
}

/*
 * glibc reads the return address to learn whose RTLD_NEXT or RTLD_DEFAULT is meant, so this must compile to a
 * jump. A test checks that. No version is the default one, and that hides the function from musl.
 */
#define DEFINE_DLSYM(function, version) \
    EXPORT __attribute__((symver("dlsym@" version))) void *function(void *handle, const char *name) \
    { \
        return choose_lookup(handle, name)(handle, name); \
    }
DEFINE_DLSYM(versioned_dlsym_x86_64, "GLIBC_2.2.5")
DEFINE_DLSYM(versioned_dlsym_arm64, "GLIBC_2.17")
DEFINE_DLSYM(versioned_dlsym, "GLIBC_2.34")

/* The CUDA version from which a name means that form. A per-thread form has the same parameters. */
static const struct revision {
    int since;
    const char *suffix;
} newest_first[] = {{12050, "_v4"}, {11040, "_v3"}, {3020, "_v2"}, {0, ""}};

static const struct hook *hook_for(const char *name, int version, void *function)
{
    /* The exported name is surer where there is one: a later CUDA may bring forms with other parameters. */
    Dl_info symbol;
    if (dladdr(function, &symbol) && symbol.dli_saddr == function && symbol.dli_sname &&
        strncmp(symbol.dli_sname, name, strlen(name)) == 0)
        return hook_named(symbol.dli_sname);
    const struct hook *hook = NULL;
    for (size_t index = 0; !hook && index < LENGTH(newest_first); index++) {
        char form[96];
        snprintf(form, sizeof form, "%s%s", name, newest_first[index].suffix);
        hook = version >= newest_first[index].since ? hook_named(form) : NULL;
    }
    return hook;
}

int get_proc_address(const struct call *call)
{
    void **function = (void **)call->argument[1];
    int result = forward(call);
    if (result != SUCCESS || !function || !*function)
        return result;
    const struct hook *hook = hook_for((const char *)call->argument[0], (int)call->argument[2], *function);
    if (hook && !is_export(hook, *function))
        *function = guarded_form(hook, *function);
    return result;
}
