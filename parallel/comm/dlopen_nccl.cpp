#include <nccl.h>

#include "kernels/cuda/dlopen_library.h"

namespace {

void* find(const char* symbol) {
  return parity::cuda::find_in_library("libnccl.so." + std::to_string(NCCL_MAJOR),
                                       PARITY_LIBRARY_FOLDER, symbol);
}

}  // namespace

// The names are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const char* ncclGetErrorString(ncclResult_t result) {
  PARITY_CALL_LATE(find, ncclGetErrorString, result);
}

const char* ncclGetLastError(ncclComm_t comm) { PARITY_CALL_LATE(find, ncclGetLastError, comm); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { PARITY_CALL_LATE(find, ncclGetUniqueId, id); }

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  PARITY_CALL_LATE(find, ncclCommInitRankConfig, made, size, id, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  PARITY_CALL_LATE(find, ncclCommSplit, comm, color, key, made, config);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  PARITY_CALL_LATE(find, ncclCommGetAsyncError, comm, state);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { PARITY_CALL_LATE(find, ncclCommAbort, comm); }

ncclResult_t ncclGroupStart() { PARITY_CALL_LATE(find, ncclGroupStart, ); }

ncclResult_t ncclGroupEnd() { PARITY_CALL_LATE(find, ncclGroupEnd, ); }

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  PARITY_CALL_LATE(find, ncclAllReduce, in, out, count, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  PARITY_CALL_LATE(find, ncclReduceScatter, in, out, count, type, op, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  PARITY_CALL_LATE(find, ncclAllGather, in, out, count, type, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  PARITY_CALL_LATE(find, ncclSend, in, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  PARITY_CALL_LATE(find, ncclRecv, out, count, type, peer, comm, stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
