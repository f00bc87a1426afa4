#include <cstdio>
#include <cstring>

#include "tests/stand_ins/machine.h"

using parity::stand_in::machine;
using parity::stand_in::Memory;
using parity::stand_in::violation;

// The names are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUevent_st {
  std::shared_ptr<bool> happened = std::make_shared<bool>(true);  // of its latest record
};

namespace {

cudaError_t allocate(Memory memory, void** address, size_t bytes) {
  constexpr size_t kCapacity = size_t{1} << 34;
  if (bytes > kCapacity) return cudaErrorMemoryAllocation;
  *address = machine().allocate(memory, bytes);
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, std::function<bool()> item) {
  if (!machine().has(stream)) return cudaErrorInvalidResourceHandle;
  stream->items.push_back(std::move(item));
  return cudaSuccess;
}

int cards() { return parity::stand_in::setting("PARITY_STAND_IN_CARDS", 1); }

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorNoDevice ? "no device" : "the stand-in refused the call";
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (cards() == 0) return cudaErrorNoDevice;
  *count = cards();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
  if (card < 0 || card >= cards()) return cudaErrorInvalidDevice;
  machine().card = card;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int room, int card) {
  const int first = parity::stand_in::setting("PARITY_STAND_IN_FIRST_CARD", 0);
  return std::snprintf(id, room, "0000:%02x:00.0", first + card) < room ? cudaSuccess
                                                                        : cudaErrorInvalidValue;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return allocate(Memory::device, address, bytes);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return allocate(Memory::pinned, address, bytes);
}

cudaError_t cudaFree(void* address) {
  return machine().free(Memory::device, address) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFreeHost(void* address) {
  return machine().free(Memory::pinned, address) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind != cudaMemcpyHostToDevice && kind != cudaMemcpyDeviceToHost) {
    violation("the stand-in copies only between host and device");
  }
  const bool uploads = kind == cudaMemcpyHostToDevice;
  if (!machine().holds(Memory::device, uploads ? to : from, bytes)) return cudaErrorInvalidValue;
  if (!machine().holds(Memory::pinned, uploads ? from : to, bytes)) {
    violation("a copy of pageable memory may block the host");
  }
  return enqueue(stream, [=] { return std::memcpy(to, from, bytes) == to; });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) violation("the stream would wait for the default stream");
  *stream = machine().make_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (!machine().has(stream)) return cudaErrorInvalidResourceHandle;
  machine().destroy(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!machine().has(stream)) return cudaErrorInvalidResourceHandle;
  machine().finish(stream);
  return cudaSuccess;
}

// A host that polls a stream is waiting for it.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (!machine().has(stream)) return cudaErrorInvalidResourceHandle;
  if (stream->items.empty()) return cudaSuccess;
  machine().advance_until([&] { return stream->items.empty(); });
  return cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = std::make_unique<CUevent_st>().release();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::unique_ptr<CUevent_st> owned(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->happened = std::make_shared<bool>(false);
  return enqueue(stream, [happened = event->happened] { return *happened = true; });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return *event->happened ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return enqueue(stream, [happened = event->happened] { return *happened; });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
