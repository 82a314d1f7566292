/* CUPTI's structs for the arguments of the driver's functions. */
#ifndef OVERLACE_CUDA_ARGUMENTS_H
#define OVERLACE_CUDA_ARGUMENTS_H

#include "collector.h"

/* Those of retired functions name these types, which cupti.h would bring along with OpenGL's
 * headers and the runtime's. They are never read. */
typedef unsigned int CUdeviceptr_v1;
typedef struct retired CUDA_MEMCPY2D_v1, CUDA_MEMCPY3D_v1, CUDA_ARRAY_DESCRIPTOR_v1,
    CUDA_ARRAY3D_DESCRIPTOR_v1;

#include <generated_cuda_meta.h>

#endif
