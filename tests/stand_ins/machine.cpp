#include "tests/stand_ins/machine.h"

#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include "core/environment.h"

namespace parity::stand_in {

void violation(std::string_view rule) {
  fmt::print(stderr, "stand-in: {}\n", rule);
  std::abort();
}

int setting(const char* name, int otherwise) {
  return environment_number(name).value_or(otherwise);
}

Machine::Machine() : random_(setting("PARITY_STAND_IN_SEED", 0), "stand-in") {}

Machine& Machine::of_this_thread() {
  thread_local Machine machine;
  return machine;
}

void* Machine::allocate(Memory memory, std::size_t bytes) {
  std::vector<std::byte> fresh(std::max<std::size_t>(1, bytes), std::byte{0xFF});
  std::byte* address = fresh.data();
  allocations_.emplace(address, Allocation{memory, std::move(fresh), bytes});
  return address;
}

bool Machine::free(Memory memory, void* address) {
  if (!holds(memory, address, 0)) return false;
  for (const auto& stream : streams_) finish(stream.get());
  return allocations_.erase(static_cast<std::byte*>(address)) == 1;
}

bool Machine::holds(Memory memory, const void* address, std::size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(address);
  const auto next = allocations_.upper_bound(first);
  if (next == allocations_.begin()) return false;
  const auto& [start, allocation] = *std::prev(next);
  return allocation.memory == memory && first - start + bytes <= allocation.size;
}

cudaStream_t Machine::make_stream() {
  return streams_.emplace_back(std::make_unique<CUstream_st>()).get();
}

void Machine::destroy(cudaStream_t stream) {
  finish(stream);
  std::erase_if(streams_, [&](const auto& owned) { return owned.get() == stream; });
}

bool Machine::has(cudaStream_t stream) const {
  if (stream == nullptr) violation("the default stream synchronises with others; do not use it");
  return std::ranges::any_of(streams_, [&](const auto& owned) { return owned.get() == stream; });
}

bool Machine::advance_until(const std::function<bool()>& done) {
  for (Index before = -1; !done() && before != items_run_;) {
    before = items_run_;
    const Index first = draw(std::ssize(streams_));
    for (Index i = 0; i < std::ssize(streams_) && before == items_run_; ++i) {
      auto& items = streams_[(first + i) % std::ssize(streams_)]->items;
      for (; !items.empty() && items.front()(); ++items_run_) items.pop_front();
    }
  }
  return done();
}

void Machine::finish(cudaStream_t stream) {
  while (!advance_until([&] { return stream->items.empty(); })) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace parity::stand_in
