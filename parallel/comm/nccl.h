#pragma once

#include "core/socket.h"
#include "kernels/cuda/cuda_device.h"
#include "parallel/comm/side_channel.h"

namespace parity {

// Fills the bytes, on every rank, with what they hold on rank 0.
using Broadcast = std::function<void(std::span<std::byte>)>;

// One rank's NCCL communicators. A wait that outlasts `patience`, like any error, throws, and
// ending this object aborts whatever is still in flight.
class NcclTransport {
 public:
  virtual ~NcclTransport() = default;

  virtual void run(const RankBody& body) = 0;
};

std::unique_ptr<NcclTransport> connect_nccl(int rank, int world, CudaDevice& device,
                                            const Broadcast& broadcast, SideChannel& channel,
                                            Seconds patience);

}  // namespace parity
