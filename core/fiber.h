#pragma once

#include <exception>
#include <functional>

#include <boost/context/fiber.hpp>

namespace parity {

// A function with a stack of its own, which AddressSanitizer is told about at every switch.
// Once started it must be run to its end.
class Fiber {
 public:
  explicit Fiber(std::function<void()> body) : body_(std::move(body)) {}
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = default;

  // Runs the body until it suspends or ends. Rethrows what it throws.
  void resume();

  // From inside the body: returns to the caller of resume().
  void suspend();

  bool finished() const { return finished_; }

 private:
  struct Stack {
    const void* bottom = nullptr;
    std::size_t size = 0;
  };

  static void leaving_for(const Stack& next, void** saved);
  static void arrived(void* saved, Stack* previous);
  void start();

  std::function<void()> body_;
  boost::context::fiber self_;
  boost::context::fiber caller_;
  Stack own_stack_;
  Stack caller_stack_;
  std::exception_ptr error_;
  bool finished_ = false;
};

}  // namespace parity
