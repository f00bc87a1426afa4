#pragma once

#include "core/thread_pool.h"
#include "reference/precision.h"

// Matrix products. Eigen's own spend half their time on copies at these sizes, and follow the
// instruction set. These give the same bits on any processor and with any number of threads.
namespace parity::reference {

// Any matrix, block or transpose whose elements lie in memory.
template <class S>
struct View {
  S* data;
  Index rows, columns;
  Index down, along;  // strides, of which one is 1

  S* at(Index row, Index column) const { return data + row * down + column * along; }
  View block(Index row, Index column, Index height, Index width) const {
    return {at(row, column), height, width, down, along};
  }
};

template <class M>
auto view_of(M&& m) {  // NOLINT(cppcoreguidelines-missing-std-forward): a block is a temporary
  return View<std::remove_pointer_t<decltype(m.data())>>{m.data(), m.rows(), m.cols(),
                                                         m.rowStride(), m.colStride()};
}

enum class Into : std::uint8_t { replace, add };

// c = a b or c += a b, where the rows of c are contiguous. A pool shares the work of a large one.
template <class S>
void multiply(View<const S> a, View<const S> b, View<S> c, Into into, ThreadPool* pool);

template <class A, class B>
auto product(const A& a, const B& b, ThreadPool* pool = nullptr) {
  Matrix<Native<typename A::Scalar>> c(a.rows(), b.cols());
  multiply(view_of(a), view_of(b), view_of(c), Into::replace, pool);
  return c;
}

// c += a b
template <class C, class A, class B>
void add_product(C&& c, const A& a, const B& b, ThreadPool* pool = nullptr) {
  multiply(view_of(a), view_of(b), view_of(std::forward<C>(c)), Into::add, pool);
}

}  // namespace parity::reference
