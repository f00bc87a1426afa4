#pragma once

#include <memory>

#include "reference/operations.h"

namespace parity::reference {

// The weights as one part of a batch sees them: the values are shared, and the gradients its own.
template <class P>
class WeightTable {
 public:
  void add(const std::string& name, const Shape& shape, const Scalar<P>* values, bool trains,
           ThreadPool& pool) {
    const Index matrices = shape.dimensions() == 3 ? shape[0] : 1;
    const Index rows = shape.rows() / matrices;
    for (Index i = 0; i < matrices; ++i) {
      weights_[name].push_back({{values + i * rows * shape.columns(), rows, shape.columns()},
                                Matrix<P>::Zero(trains ? rows : 0, shape.columns()),
                                &pool});
    }
  }

  // A matrix for each expert. Any other weight is a stack of one.
  std::vector<Weight<P>>& stack(const std::string& name) { return weights_.at(name); }
  Weight<P>& at(const std::string& name) { return stack(name).front(); }
  Weight<P>* find(const std::string& name) { return weights_.contains(name) ? &at(name) : nullptr; }
  Weight<P>& operator[](const std::string& module) { return at(module + ".weight"); }

 private:
  std::map<std::string, std::vector<Weight<P>>> weights_;
};

// A part of a model, on one row at a time. backward() belongs to the latest forward(), and gets
// the same x.
template <class P>
struct Block {
  Block(std::string block_name, const Shape& output_shape)
      : name(std::move(block_name)), shape(output_shape) {}
  virtual ~Block() = default;

  virtual Matrix<P> forward(const Matrix<P>& x, const Row& row) = 0;
  virtual Matrix<P> backward(const Matrix<P>& dy, const Matrix<P>& x, const Row& row) = 0;

  std::string name;
  Shape shape;  // of one row's output
};

template <class P>
using Blocks = std::vector<std::unique_ptr<Block<P>>>;

}  // namespace parity::reference
