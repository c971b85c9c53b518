/* A lock on a file that keeps no descriptor open, since the job may close or reuse any. */
#include "python/extension.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* A forked child does not have the mapping. */
static void release(PyObject *capsule) {
    if ((intptr_t)PyCapsule_GetContext(capsule) == getpid())
        munmap(PyCapsule_GetPointer(capsule, NULL), 1);
}

/* The lock belongs to the open file, and a mapping keeps that alive. */
static void *hold(int fd) {
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 || ftruncate(fd, 0) != 0)
        return MAP_FAILED;
    dprintf(fd, "%d\n", getpid());
    return mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
}

static PyObject *lock_file(PyObject *module, PyObject *given) {
    PyObject *path;
    if (!PyUnicode_FSConverter(given, &path))
        return NULL;
    int fd = open(PyBytes_AS_STRING(path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *mapping = fd < 0 ? MAP_FAILED : hold(fd);
    PyObject *capsule = mapping == MAP_FAILED ? PyErr_SetFromErrno(PyExc_OSError)
                                              : PyCapsule_New(mapping, NULL, release);
    if (capsule) {
        madvise(mapping, 1, MADV_DONTFORK);
        PyCapsule_SetContext(capsule,
                             (void *)(intptr_t)getpid()); // NOLINT(performance-no-int-to-ptr)
    } else if (mapping != MAP_FAILED) {
        munmap(mapping, 1);
    }
    if (fd >= 0)
        close(fd);
    Py_DECREF(path);
    return capsule;
}

PyMethodDef file_lock_functions[] = {{"lock_file", lock_file, METH_O, NULL}, {0}};
