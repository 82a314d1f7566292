/* An NVML with one GPU that draws 200 W, and whose energy counter moves every 25 ms. */
#include <string.h>
#include <time.h>

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) { return *gpu = (void *)8, 0; }
int nvmlDeviceGetUUID(void *gpu, char *uuid, unsigned room) { return strcpy(uuid, "GPU-1"), 0; }
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *milliwatts) { return *milliwatts = 200000, 0; }

int nvmlDeviceGetTotalEnergyConsumption(void *gpu, unsigned long long *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = (now.tv_sec * 1000ull + now.tv_nsec / 1000000) / 25 * 25 * 200;
    return 0;
}
