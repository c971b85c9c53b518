/* Makes the recorder see pages of 64 KiB, as on many aarch64 hosts. The linker's --wrap sends its
 * calls here. qemu's own option for this refuses to map a file that is shorter than a page. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 64 << 10
};

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
long __real_sysconf(int name);
void *__real_mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset);

long __wrap_sysconf(int name) {
    return name == _SC_PAGESIZE ? PAGE_BYTES : __real_sysconf(name);
}

void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    if (offset % PAGE_BYTES)
        abort(); /* the kernel would refuse, and buffered writes would hide that from the tests */
    return __real_mmap64(address, size, protection, flags, fd, offset);
}
/* NOLINTEND(bugprone-reserved-identifier) */
