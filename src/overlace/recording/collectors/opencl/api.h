/* The part of OpenCL that the layer uses, so that it builds where no headers are installed.
 * A test compares all of it with Khronos's headers. */
#ifndef OVERLACE_OPENCL_API_H
#define OVERLACE_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define OPENCL_CONSTANTS(X) \
    X(CL_SUCCESS, 0) X(CL_COMPLETE, 0) X(CL_INVALID_VALUE, -30) \
    X(CL_PROFILING_INFO_NOT_AVAILABLE, -7) X(CL_DEVICE_TYPE_ALL, 0xFFFFFFFF) \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002) X(CL_DEVICE_MAX_CLOCK_FREQUENCY, 0x100C) \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) X(CL_DEVICE_NAME, 0x102B) X(CL_DEVICE_UUID_KHR, 0x106A) \
    X(CL_QUEUE_DEVICE, 0x1091) X(CL_QUEUE_PROPERTIES, 0x1093) X(CL_QUEUE_PROPERTIES_ARRAY, 0x1098) \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) X(CL_QUEUE_PROFILING_ENABLE, 2) \
    X(CL_QUEUE_ON_DEVICE, 4) X(CL_MIGRATE_MEM_OBJECT_HOST, 1) X(CL_IMAGE_ELEMENT_SIZE, 0x1111) \
    X(CL_KERNEL_FUNCTION_NAME, 0x1190) X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2) \
    X(CL_EVENT_COMMAND_QUEUE, 0x11D0) X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) \
    X(CL_PROFILING_COMMAND_QUEUED, 0x1280) X(CL_PROFILING_COMMAND_START, 0x1282) \
    X(CL_PROFILING_COMMAND_END, 0x1283) X(CL_LAYER_API_VERSION, 0x4240) X(CL_LAYER_NAME, 0x4241) \
    X(CL_LAYER_API_VERSION_100, 100)

#define INFO cl_uint, size_t, void *, size_t *
#define EVENTS cl_uint, const cl_event *, cl_event *
#define SIZES const size_t *
#define PITCHES size_t, size_t, size_t, size_t

/* Each function's place in the dispatch table, its result, its name and its parameters. */
#define CALLED_FUNCTIONS(X) \
    X(0, cl_int, clGetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *) \
    X(2, cl_int, clGetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *) \
    X(3, cl_int, clGetDeviceInfo, cl_device_id, INFO) \
    X(21, cl_int, clGetImageInfo, cl_mem, INFO) \
    X(39, cl_int, clGetKernelInfo, cl_kernel, INFO) \
    X(40, cl_int, clGetKernelWorkGroupInfo, cl_kernel, cl_device_id, INFO) \
    X(42, cl_int, clGetEventInfo, cl_event, INFO) \
    X(43, cl_int, clRetainEvent, cl_event) \
    X(44, cl_int, clReleaseEvent, cl_event) \
    X(81, cl_int, clSetEventCallback, cl_event, cl_int, void (*)(cl_event, cl_int, void *), void *)

#define WRAPPED_FUNCTIONS(X) \
    X(9, cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *) \
    X(12, cl_int, clGetCommandQueueInfo, cl_command_queue, INFO) \
    X(14, cl_mem, clCreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *) \
    X(30, cl_int, clBuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, \
      void (*)(cl_program, void *), void *) \
    X(41, cl_int, clWaitForEvents, cl_uint, const cl_event *) \
    X(45, cl_int, clGetEventProfilingInfo, cl_event, INFO) \
    X(47, cl_int, clFinish, cl_command_queue) \
    X(48, cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, \
      EVENTS) \
    X(49, cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, \
      const void *, EVENTS) \
    X(50, cl_int, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, \
      EVENTS) \
    X(51, cl_int, clEnqueueReadImage, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, size_t, \
      size_t, void *, EVENTS) \
    X(52, cl_int, clEnqueueWriteImage, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, size_t, \
      size_t, const void *, EVENTS) \
    X(53, cl_int, clEnqueueCopyImage, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, SIZES, EVENTS) \
    X(54, cl_int, clEnqueueCopyImageToBuffer, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, \
      size_t, EVENTS) \
    X(55, cl_int, clEnqueueCopyBufferToImage, cl_command_queue, cl_mem, cl_mem, size_t, SIZES, \
      SIZES, EVENTS) \
    X(56, void *, clEnqueueMapBuffer, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, \
      EVENTS, cl_int *) \
    X(57, void *, clEnqueueMapImage, cl_command_queue, cl_mem, cl_uint, cl_ulong, SIZES, SIZES, \
      size_t *, size_t *, EVENTS, cl_int *) \
    X(58, cl_int, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, EVENTS) \
    X(59, cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, SIZES, SIZES, \
      SIZES, EVENTS) \
    X(60, cl_int, clEnqueueTask, cl_command_queue, cl_kernel, EVENTS) \
    X(62, cl_int, clEnqueueMarker, cl_command_queue, cl_event *) \
    X(63, cl_int, clEnqueueWaitForEvents, cl_command_queue, cl_uint, const cl_event *) \
    X(84, cl_event, clCreateUserEvent, cl_context, cl_int *) \
    X(85, cl_int, clSetUserEventStatus, cl_event, cl_int) \
    X(86, cl_int, clEnqueueReadBufferRect, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, SIZES, \
      PITCHES, void *, EVENTS) \
    X(87, cl_int, clEnqueueWriteBufferRect, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, SIZES, \
      PITCHES, const void *, EVENTS) \
    X(88, cl_int, clEnqueueCopyBufferRect, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, SIZES, \
      PITCHES, EVENTS) \
    X(102, cl_int, clEnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, \
      size_t, EVENTS) \
    X(103, cl_int, clEnqueueFillImage, cl_command_queue, cl_mem, const void *, SIZES, SIZES, EVENTS) \
    X(104, cl_int, clEnqueueMigrateMemObjects, cl_command_queue, cl_uint, const cl_mem *, cl_ulong, \
      EVENTS) \
    X(105, cl_int, clEnqueueMarkerWithWaitList, cl_command_queue, EVENTS) \
    X(106, cl_int, clEnqueueBarrierWithWaitList, cl_command_queue, EVENTS) \
    X(123, cl_command_queue, clCreateCommandQueueWithProperties, cl_context, cl_device_id, \
      const cl_ulong *, cl_int *) \
    X(129, cl_int, clEnqueueSVMMemcpy, cl_command_queue, cl_uint, void *, const void *, size_t, \
      EVENTS) \
    X(130, cl_int, clEnqueueSVMMemFill, cl_command_queue, void *, const void *, size_t, size_t, \
      EVENTS) \
    X(131, cl_int, clEnqueueSVMMap, cl_command_queue, cl_uint, cl_ulong, void *, size_t, EVENTS) \
    X(132, cl_int, clEnqueueSVMUnmap, cl_command_queue, void *, EVENTS)

#define DISPATCH_SLOTS 149

#endif
