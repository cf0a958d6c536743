#include "pmix_library.h"

#ifdef DLR_PMIX_LIBRARY
#include <dlfcn.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns NULL, or what is wrong with the library. */
static const char *take_functions(void *library, dlr_pmix *pmix) {
#define X(name) \
    pmix->name = (__typeof__(pmix->name))dlsym(library, "PMIx_" #name); \
    if (!pmix->name) return "it lacks PMIx_" #name;
    DLR_PMIX_FUNCTIONS(X)
#undef X
    const char *version = pmix->Get_version();
    if (strtol(version + strcspn(version, "0123456789"), NULL, 10) < 4) return "it is older than version 4";
    Dl_info place;
    pmix->path = dladdr((void *)pmix->Init, &place) ? place.dli_fname : "libpmix";
    return NULL;
}

const dlr_pmix *dlr_pmix_open(char *message, size_t size) {
    static dlr_pmix pmix;
    if (pmix.path) return &pmix;
    if (!getenv("HOME") && !getpwuid(geteuid())) { /* as in some containers; PMIx would crash */
        snprintf(message, size, "PMIx needs a home folder, and this user has no account: set HOME");
        return NULL;
    }
    const char *chosen = getenv("DLR_PMIX_LIBRARY");
    const char *candidates[] = {"libpmix.so.2", DLR_PMIX_LIBRARY, NULL};
    if (chosen && *chosen) candidates[0] = chosen, candidates[1] = NULL;
    for (int i = 0; candidates[i]; i++) {
        /* An MPI that is loaded later asks for the same soname, and so gets this copy. */
        void *library = dlopen(candidates[i], RTLD_NOW | RTLD_GLOBAL);
        const char *problem = library ? take_functions(library, &pmix) : dlerror();
        if (!problem) return &pmix;
        if (i == 0)
            snprintf(message, size, "cannot use %s (%s): " DLR_PMIX_REMEDY ", or name it in DLR_PMIX_LIBRARY",
                     candidates[i], problem);
        if (library) dlclose(library);
    }
    return NULL;
}

pmix_info_t dlr_pmix_info(const char *key, pmix_value_t value) {
    pmix_info_t info = {.value = value};
    snprintf(info.key, sizeof info.key, "%s", key);
    return info;
}

pmix_info_t dlr_pmix_flag(const char *key) {
    return dlr_pmix_info(key, (pmix_value_t){.type = PMIX_BOOL, .data.flag = true});
}
#endif
