#include "cuda/target.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "node/byte_lock.h"
#include "node/memfd.h"

static CUresult open_control(int pid, int *fd)
{
    *fd = open_memfd_of(pid, CONTROL_NAME);
    if (*fd >= 0)
        return CUDA_SUCCESS;
    return errno == ENODATA ? CUDA_ERROR_NOT_INITIALIZED
           : errno == ESRCH ? CUDA_ERROR_INVALID_VALUE
                            : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult target_open(struct target *target, int pid)
{
    REQUIRE(driver_is_initialised(), CUDA_ERROR_NOT_INITIALIZED);
    target->pidfd = syscall(SYS_pidfd_open, pid, 0);
    REQUIRE(target->pidfd >= 0 && process_outlives(target->pidfd, 0), CUDA_ERROR_INVALID_VALUE);
    TRY(open_control(pid, &target->control_fd));
    target->control = control_map(target->control_fd);
    REQUIRE(target->control && target->control->identity, CUDA_ERROR_NOT_INITIALIZED);
    return CUDA_SUCCESS;
}

void target_close(struct target *target)
{
    if (target->control)
        control_unmap(target->control);
    if (target->control_fd >= 0)
        close(target->control_fd);
    if (target->pidfd >= 0)
        close(target->pidfd);
}

CUresult target_take_turn(struct target *target, double deadline)
{
    while (!set_byte_lock(target->control_fd, F_OFD_SETLK, F_WRLCK, CALLER_HAS_TURN)) {
        REQUIRE(seconds_now() < deadline, CUDA_ERROR_NOT_READY);
        REQUIRE(process_outlives(target->pidfd, 0.001), CUDA_ERROR_INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

int target_borrow_claim(const struct target *target)
{
    return syscall(SYS_pidfd_getfd, target->pidfd, target->control->claim_fd, 0);
}
