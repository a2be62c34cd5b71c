/* The runtime's other entry points, which take nothing from their arguments. */
#define RETURNS(status, name) \
  int name(void) { return status; }
#define SUCCEEDS(name) RETURNS(0, name)
#define IS_NOT_SUPPORTED(name) RETURNS(801, name)

SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

IS_NOT_SUPPORTED(cudaDeviceEnablePeerAccess)
IS_NOT_SUPPORTED(cudaDeviceGetDefaultMemPool)
IS_NOT_SUPPORTED(cudaEventElapsedTime)
IS_NOT_SUPPORTED(cudaFreeAsync)
IS_NOT_SUPPORTED(cudaIpcCloseMemHandle)
IS_NOT_SUPPORTED(cudaIpcGetMemHandle)
IS_NOT_SUPPORTED(cudaIpcOpenMemHandle)
IS_NOT_SUPPORTED(cudaMallocAsync)
IS_NOT_SUPPORTED(cudaMemPoolGetAttribute)
IS_NOT_SUPPORTED(cudaMemPoolSetAccess)
IS_NOT_SUPPORTED(cudaMemPoolSetAttribute)
IS_NOT_SUPPORTED(cudaMemPoolTrimTo)
IS_NOT_SUPPORTED(cudaMemcpyPeerAsync)
IS_NOT_SUPPORTED(cudaStreamCreateWithPriority)
