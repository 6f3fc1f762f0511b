/* The engine's counts of its own paths. */
#pragma once
#include "check.h"

#include <dlfcn.h>

static inline long engine_count(const char *path) {
    long (*count)(const char *) = dlsym(RTLD_DEFAULT, "MPIX_Allround_count");
    CHECK(count);
    return count(path);
}
