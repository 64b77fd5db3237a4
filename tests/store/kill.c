/* Preloaded, it kills the process just before its Nth change to a file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

int changes_until_kill; /* 0: never */

static void *count(const char *name) {
    if (changes_until_kill && --changes_until_kill == 0) raise(SIGKILL);
    return dlsym(RTLD_NEXT, name);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t offset) {
    return ((__typeof__(&pwrite64))count("pwrite64"))(file, bytes, size, offset);
}

int ftruncate64(int file, off64_t size) { return ((__typeof__(&ftruncate64))count("ftruncate64"))(file, size); }

int unlink(const char *path) { return ((__typeof__(&unlink))count("unlink"))(path); }
