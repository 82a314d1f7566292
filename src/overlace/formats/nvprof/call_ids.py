"""Names for the numbers by which nvprof records host calls: CUPTI's callback ids.

Only the calls that wait, launch or can take long are listed. A call has one id for each of its
versions, and one more for the per-thread default stream.
"""


def _names_by_id(table: str) -> dict[int, str]:
    entries = (entry.split("=") for entry in table.split())
    return {int(number): name for name, numbers in entries for number in numbers.split(",")}


RUNTIME_CALLS = _names_by_id("""
    cudaDeviceSynchronize=165 cudaEventQuery=138 cudaEventRecord=135,242
    cudaEventRecordWithFlags=370,371 cudaEventSynchronize=137 cudaFree=22 cudaFreeArray=24
    cudaFreeAsync=375,376 cudaFreeHost=26 cudaFreeMipmappedArray=194 cudaGraphExecUpdate=335
    cudaGraphInstantiate=310,443 cudaGraphInstantiateWithFlags=418
    cudaGraphInstantiateWithParams=436,437 cudaGraphLaunch=311,312 cudaGraphUpload=348,349
    cudaHostAlloc=27 cudaHostRegister=152 cudaHostUnregister=153 cudaLaunch=13,213
    cudaLaunchCooperativeKernel=269,270 cudaLaunchCooperativeKernelMultiDevice=272
    cudaLaunchHostFunc=284,285 cudaLaunchKernel=211,214 cudaLaunchKernelExC=430,431
    cudaLibraryLoadData=470 cudaLibraryLoadFromFile=471 cudaMalloc=20 cudaMalloc3D=140
    cudaMalloc3DArray=141 cudaMallocArray=23 cudaMallocAsync=373,374 cudaMallocFromPoolAsync=391,392
    cudaMallocHost=25 cudaMallocManaged=206 cudaMallocMipmappedArray=192 cudaMallocPitch=21
    cudaMemPrefetchAsync=252,253,449,450 cudaMemcpy=31,215 cudaMemcpy2D=32,216
    cudaMemcpy2DArrayToArray=38,222 cudaMemcpy2DAsync=44,228 cudaMemcpy2DFromArray=36,220
    cudaMemcpy2DFromArrayAsync=46,230 cudaMemcpy2DToArray=34,218 cudaMemcpy2DToArrayAsync=45,229
    cudaMemcpy3D=144,245 cudaMemcpy3DAsync=145,246 cudaMemcpy3DPeer=162,249
    cudaMemcpy3DPeerAsync=163,250 cudaMemcpyArrayToArray=37,221 cudaMemcpyAsync=41,225
    cudaMemcpyFromArray=35,219 cudaMemcpyFromArrayAsync=43,227 cudaMemcpyFromSymbol=40,224
    cudaMemcpyFromSymbolAsync=48,232 cudaMemcpyPeer=160 cudaMemcpyPeerAsync=161
    cudaMemcpyToArray=33,217 cudaMemcpyToArrayAsync=42,226 cudaMemcpyToSymbol=39,223
    cudaMemcpyToSymbolAsync=47,231 cudaMemset=49,233 cudaMemset2D=50,234 cudaMemset2DAsync=52,236
    cudaMemset3D=142,243 cudaMemset3DAsync=143,244 cudaMemsetAsync=51,235
    cudaStreamAddCallback=197,248 cudaStreamBeginCapture=315,316
    cudaStreamBeginCaptureToGraph=452,453 cudaStreamEndCapture=319,320 cudaStreamQuery=132,240
    cudaStreamSynchronize=131,239 cudaStreamWaitEvent=147,247 cudaThreadSynchronize=126
    cudaBindTexture=55 cudaCreateTextureObject=185,434 cudaDeviceReset=164 cudaEventCreate=133
    cudaEventCreateWithFlags=134 cudaEventDestroy=136 cudaEventElapsedTime=139,486
    cudaFuncGetAttributes=15 cudaGetDeviceCount=3 cudaGetDeviceProperties=4,440 cudaMemGetInfo=30
    cudaProfilerStart=171 cudaProfilerStop=172 cudaSetDevice=16 cudaStreamCreate=129
    cudaStreamCreateWithFlags=198 cudaStreamCreateWithPriority=202 cudaStreamDestroy=130,201
    cudaThreadExit=123
""")

DRIVER_CALLS = _names_by_id("""
    cuCtxSynchronize=17,800 cuEventQuery=120 cuEventRecord=119,441 cuEventRecordWithFlags=587,588
    cuEventSynchronize=121 cuGraphExecUpdate=561,696 cuGraphInstantiate=513,578
    cuGraphInstantiateWithFlags=643 cuGraphInstantiateWithParams=656,657 cuGraphLaunch=514,515
    cuGraphUpload=580,581 cuLaunch=115 cuLaunchCooperativeKernel=477,478
    cuLaunchCooperativeKernelMultiDevice=480 cuLaunchGrid=116 cuLaunchGridAsync=117
    cuLaunchHostFunc=527,528 cuLaunchKernel=307,442 cuLaunchKernelEx=652,653 cuLibraryLoadData=678
    cuLibraryLoadFromFile=679 cuMemAlloc=29,243 cuMemAllocAsync=598,599
    cuMemAllocFromPoolAsync=611,612 cuMemAllocHost=37,294 cuMemAllocManaged=371
    cuMemAllocPitch=31,244 cuMemCreate=549 cuMemFree=33,245 cuMemFreeAsync=600,601 cuMemFreeHost=38
    cuMemHostAlloc=39,271 cuMemHostRegister=301,379 cuMemHostUnregister=302
    cuMemPrefetchAsync=467,468,716,717 cuMemRelease=550 cuMemcpy=248,305,408 cuMemcpy2D=56,287,405
    cuMemcpy2DAsync=68,289,424 cuMemcpy2DUnaligned=57,288,406 cuMemcpy3D=58,290,407
    cuMemcpy3DAsync=69,291,425 cuMemcpy3DPeer=320,410 cuMemcpy3DPeerAsync=321,427
    cuMemcpyAsync=306,418 cuMemcpyAtoA=55,286,404 cuMemcpyAtoD=51,284,401 cuMemcpyAtoH=54,282,403
    cuMemcpyAtoHAsync=67,283,420 cuMemcpyDtoA=49,285,400 cuMemcpyDtoD=47,280,399
    cuMemcpyDtoDAsync=64,281,423 cuMemcpyDtoH=45,278,398 cuMemcpyDtoHAsync=62,279,422
    cuMemcpyHtoA=53,292,402 cuMemcpyHtoAAsync=66,293,419 cuMemcpyHtoD=43,276,397
    cuMemcpyHtoDAsync=60,277,421 cuMemcpyPeer=318,409 cuMemcpyPeerAsync=319,426
    cuMemsetD16=73,250,412 cuMemsetD16Async=218,429 cuMemsetD2D16=79,253,415
    cuMemsetD2D16Async=224,432 cuMemsetD2D32=81,254,416 cuMemsetD2D32Async=226,433
    cuMemsetD2D8=77,252,414 cuMemsetD2D8Async=222,431 cuMemsetD32=75,251,413
    cuMemsetD32Async=220,430 cuMemsetD8=71,249,411 cuMemsetD8Async=216,428 cuModuleLoad=18
    cuModuleLoadData=19 cuModuleLoadDataEx=20 cuModuleLoadFatBinary=21 cuStreamAddCallback=346,437
    cuStreamBeginCapture=495,496,539,540 cuStreamBeginCaptureToGraph=720,721
    cuStreamEndCapture=497,498 cuStreamQuery=125,439 cuStreamSynchronize=126,440
    cuStreamWaitEvent=295,436 cuStreamWaitValue32=458,459,659,660
    cuStreamWaitValue64=473,474,661,662 cuStreamWriteValue32=460,461,663,664
    cuStreamWriteValue64=475,476,665,666
""")
