/* The driver's functions that the collector calls itself. */
#include <dlfcn.h>

#include "collector.h"

struct driver driver;
__thread bool is_own_work;

bool load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return false;
#define LOAD(name) if (!(driver.name = dlsym(library, "cu" #name))) return false;
    DRIVER_FUNCTIONS(LOAD)
    return true;
}

CUstreamCaptureMode relax_capture(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.ThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void restore_capture(CUstreamCaptureMode mode) { driver.ThreadExchangeStreamCaptureMode(&mode); }
