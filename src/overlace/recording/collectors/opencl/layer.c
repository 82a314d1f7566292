/* What the OpenCL loader calls in a library that OPENCL_LAYERS names. */
#include "layer.h"

#include <string.h>

const char COLLECTOR[] = "opencl";
struct functions next;

static void *dispatch[DISPATCH_SLOTS];

EXPORTED cl_int clGetLayerInfo(cl_uint what, size_t room, void *value, size_t *size_out) {
    static const cl_uint version = CL_LAYER_API_VERSION_100;
    static const char name[] = "overlace";
    if (what != CL_LAYER_API_VERSION && what != CL_LAYER_NAME) return CL_INVALID_VALUE;
    size_t size = what == CL_LAYER_NAME ? sizeof name : sizeof version;
    if (value && room < size) return CL_INVALID_VALUE;
    if (value) memcpy(value, what == CL_LAYER_NAME ? (const void *)name : &version, size);
    if (size_out) *size_out = size;
    return CL_SUCCESS;
}

EXPORTED cl_int clInitLayer(cl_uint count, void *const *target, cl_uint *count_out, void ***layer) {
    /* Two loaders in one process would share `next`. The second goes without the layer. */
    if (!target || !count_out || !layer || count < DISPATCH_SLOTS || next.clFinish)
        return CL_INVALID_VALUE;
    memcpy(dispatch, target, sizeof dispatch);
#define REMEMBER(slot, result, name, ...) next.name = target[slot];
#define REPLACE(slot, result, name, ...) dispatch[slot] = recorded_##name;
    CALLED_FUNCTIONS(REMEMBER) WRAPPED_FUNCTIONS(REMEMBER) WRAPPED_FUNCTIONS(REPLACE)
    *layer = dispatch;
    *count_out = DISPATCH_SLOTS;
    return CL_SUCCESS;
}

EXPORTED cl_int clInitLayerWithProperties(cl_uint count, void *const *target, cl_uint *count_out,
                                          void ***layer, const cl_ulong *properties) {
    (void)properties;
    return clInitLayer(count, target, count_out, layer);
}

EXPORTED cl_int clDeinitLayer(void) { return CL_SUCCESS; }
