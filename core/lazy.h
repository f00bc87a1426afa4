#pragma once

#include <functional>
#include <optional>

namespace parity {

// A value that is made when it is first asked for. For one thread.
template <class Value>
class Lazy {
 public:
  explicit Lazy(std::function<Value()> make) : make_(std::move(make)) {}

  const Value& operator*() const {
    if (!value_) value_ = make_();
    return *value_;
  }
  const Value* operator->() const { return &**this; }

 private:
  std::function<Value()> make_;
  mutable std::optional<Value> value_;
};

}  // namespace parity
