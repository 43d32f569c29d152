/*
 * The ways into the guard. A linked program calls the exported functions, which go on to the next library
 * that has the name. A program that looks a function up gets a stand-in, which goes on to exactly what was
 * found. So other preloaded libraries see the calls that they would have seen without the guard.
 */
#include "hooks.h"

#include <stdatomic.h>
#include <string.h>

#include "driver.h"
#include "needs.h"

#define AS_INDEX(name, handler, need) INDEX_##name,
#define AS_HOOK(name, handler, need) {#name, handler, need},
enum { HOOKS(AS_INDEX) };
static const struct hook hooks[] = {HOOKS(AS_HOOK)};

/* A call can come by twice, through another library's hooks. Only the outer one is handled. */
static __thread bool inside;

__attribute__((noinline)) static int enter(const struct call *call)
{
    if (!call->target)
        return NOT_FOUND;
    if (inside)
        return forward(call);
    inside = true;
    int result = call->hook->handle(call);
    inside = false;
    return result;
}

const struct hook *hook_named(const char *name)
{
    for (size_t index = 0; index < LENGTH(hooks); index++)
        if (strcmp(hooks[index].name, name) == 0)
            return &hooks[index];
    return NULL;
}

void *behind_export(const struct hook *hook)
{
    static void *_Atomic found[LENGTH(hooks)];
    return driver_symbol(&found[hook - hooks], hook->name);
}

/* Some libraries define the driver's functions, to load it on first use. Their calls come here too. */
__attribute__((noinline)) static void *target_of_export(const struct hook *hook)
{
    if (!behind_export(hook))
        load_driver_of(hook->name);
    return behind_export(hook);
}

#define DEFINE_EXPORT(name, handler, need) \
    EXPORT int name(PARAMETERS) \
    { \
        const struct hook *hook = &hooks[INDEX_##name]; \
        return enter(&(struct call){hook, target_of_export(hook), {ARGUMENTS}}); \
    }
HOOKS(DEFINE_EXPORT)

bool is_export(const struct hook *hook, const void *function)
{
#define AS_FUNCTION(name, handler, need) name,
    static driver_function *const exports[] = {HOOKS(AS_FUNCTION)};
    return function == exports[hook - hooks];
}

/* Stand-ins are numbered in octal, from 0 to 0377: enough for every hook with two targets. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define STAND_INS(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

static struct binding {
    const struct hook *_Atomic hook;
    void *_Atomic target;
} bindings[0400];

#define DEFINE_STAND_IN(n) \
    static int stand_in_##n(PARAMETERS) \
    { \
        return enter(&(struct call){bindings[n].hook, bindings[n].target, {ARGUMENTS}}); \
    }
STAND_INS(DEFINE_STAND_IN)

void *guarded_form(const struct hook *hook, void *target)
{
#define AS_STAND_IN(n) stand_in_##n,
    static driver_function *const stand_ins[] = {STAND_INS(AS_STAND_IN)};
    for (size_t n = 0; n < LENGTH(bindings); n++) {
        if (target == stand_ins[n])
            break;
        void *bound = NULL;
        if (atomic_compare_exchange_strong(&bindings[n].target, &bound, target) || bound == target) {
            bindings[n].hook = hook;
            return stand_ins[n];
        }
    }
    return target;
}
