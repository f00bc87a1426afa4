#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/files.h"
#include "core/socket.h"

namespace parity {

// Moves bytes between the host memories of processes. Throws std::exception for a lost peer.
// Any thread may use it, one at a time.
class Wire {
 public:
  // Between two ranks, messages of one channel meet in order, and must have one size.
  struct Message {
    int peer = 0;
    int channel = 0;
    std::span<std::byte> bytes;
  };

  virtual ~Wire() = default;

  // Starts them all, and returns when all are done.
  virtual void exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;
};

// The ranks find each other through files in `fresh_folder`, and talk from `own_address`.
std::unique_ptr<Wire> connect_gloo(int rank, int world, const Path& fresh_folder,
                                   const std::string& own_address, Seconds patience);

// All the processes that MPI started call this together, and only once. MPI ends with the wire.
std::unique_ptr<Wire> connect_mpi(int rank, int processes);

}  // namespace parity
