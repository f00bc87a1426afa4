#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace parity {

// A program that has started this process as one of several, as its environment tells.
struct Launcher {
  enum class Mpi : std::uint8_t { absent, possible, present };

  std::string name;  // "torchrun"
  Mpi mpi = Mpi::absent;
  int rank = 0;
  int processes = 1;
  bool on_one_machine = false;
  std::string job;                  // equal in the processes of one job, and no other's
  std::optional<std::string> host;  // of rank 0
};

// The innermost, where one has started another. Throws InputError for a rank that makes no sense.
std::optional<Launcher> find_launcher();

}  // namespace parity
