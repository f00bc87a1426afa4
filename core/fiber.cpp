#include "core/fiber.h"

#include <utility>

#include <boost/context/protected_fixedsize_stack.hpp>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace parity {
namespace {

constexpr std::size_t kStackBytes = std::size_t{512} * 1024;

}  // namespace

#ifdef __SANITIZE_ADDRESS__
void Fiber::leaving_for(const Stack& next, void** saved) {
  __sanitizer_start_switch_fiber(saved, next.bottom, next.size);
}
void Fiber::arrived(void* saved, Stack* previous) {
  __sanitizer_finish_switch_fiber(saved, &previous->bottom, &previous->size);
}
#else
void Fiber::leaving_for(const Stack& /*next*/, void** /*saved*/) {}
void Fiber::arrived(void* /*saved*/, Stack* /*previous*/) {}
#endif

void Fiber::start() {
  boost::context::protected_fixedsize_stack allocator(kStackBytes);
  const boost::context::stack_context stack = allocator.allocate();
  own_stack_ = {static_cast<char*>(stack.sp) - kStackBytes, kStackBytes};
#ifdef __SANITIZE_ADDRESS__
  // An earlier fiber at this address never returned from its outermost frames.
  __asan_unpoison_memory_region(own_stack_.bottom, own_stack_.size);
#endif
  const auto entry = [this](boost::context::fiber&& caller) {
    arrived(nullptr, &caller_stack_);
    caller_ = std::move(caller);
    try {
      body_();
    } catch (...) {
      error_ = std::current_exception();
    }
    finished_ = true;
    leaving_for(caller_stack_, nullptr);
    return std::move(caller_);
  };
  self_ = {std::allocator_arg, boost::context::preallocated(stack.sp, stack.size, stack), allocator,
           entry};
}

void Fiber::resume() {
  if (!self_) start();
  void* saved = nullptr;
  leaving_for(own_stack_, &saved);
  self_ = std::move(self_).resume();
  arrived(saved, &own_stack_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Fiber::suspend() {
  void* saved = nullptr;
  leaving_for(caller_stack_, &saved);
  caller_ = std::move(caller_).resume();
  arrived(saved, &caller_stack_);
}

}  // namespace parity
