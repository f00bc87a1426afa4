#include "trace/writer.h"

#include <algorithm>
#include <unordered_map>

#include <fmt/format.h>

#include "trace/format.h"
#include "trace/seal.h"

namespace parity {
namespace {

using namespace trace_format;

constexpr Index kRowsPerChunk = 256;
constexpr Index kValuesPerChunk = 32768;
constexpr Index kMaxPendingValues = 2 * kValuesPerChunk;
constexpr std::size_t kMaxPendingRows = 16384;

Sizes padded(const Shape& shape) {
  Sizes sizes{};
  std::ranges::copy(shape, sizes.begin());
  return sizes;
}

std::string text_of(const Splits* splits) {
  if (splits == nullptr) return {};
  return fmt::format("{},{}", fmt::join(splits->sent, ","), fmt::join(splits->received, ","));
}

// Each call of HDF5 costs as much as writing tens of kilobytes, so small pieces go together.
class ValueColumn {
 public:
  ValueColumn(const hdf5::File& file, Dtype dtype)
      : column_(hdf5::Column::create(file, values_dataset(dtype), hdf5::element_type(dtype),
                                     kValuesPerChunk)),
        element_bytes_(size_of(dtype)) {}

  // Gives the position of its first element.
  Index append(const HostTensor& tensor) {
    const Index position = column_.size() + pending_elements();
    const Index elements = tensor.shape.elements();
    if (pending_elements() + elements > kMaxPendingValues) write_pending();
    if (elements > kMaxPendingValues) {
      column_.append(tensor.bytes.data(), elements);
    } else {
      pending_.insert(pending_.end(), tensor.bytes.begin(), tensor.bytes.end());
    }
    return position;
  }

  void write_pending() {
    column_.append(pending_.data(), pending_elements());
    pending_.clear();
  }

 private:
  Index pending_elements() const { return std::ssize(pending_) / element_bytes_; }

  hdf5::Column column_;
  Index element_bytes_;
  std::vector<std::byte> pending_;
};

template <class Row>
struct GrowingTable {
  GrowingTable(const hdf5::File& file, const char* name)
      : column(hdf5::Column::create(file, name, Row::type(), kRowsPerChunk)) {}

  void write_pending() {
    column.append(pending.data(), std::ssize(pending));
    pending.clear();
  }

  hdf5::Column column;
  std::vector<Row> pending;
};

}  // namespace

struct TraceWriter::Output {
  explicit Output(const Path& path) : file(hdf5::File::create(path)) {}

  Text intern(std::string_view text) {
    const auto [entry, fresh] = interned.try_emplace(std::string(text), std::ssize(interned));
    if (fresh) pending_strings.push_back(entry->first.c_str());
    return entry->second;
  }

  // A step starts from the state that the last one left, and replicas are equal: they share values.
  Index position_of(const Piece& piece, const HostTensor& tensor, std::uint64_t hash) {
    std::erase_if(stored, [&](const auto& of_step) { return of_step.first < piece.key.step - 1; });
    const Identity identity{hash, tensor.dtype, piece.box};
    for (const auto& [step, positions] : stored) {
      if (const auto found = positions.find(identity); found != positions.end())
        return found->second;
    }
    ValueColumn& column = values.try_emplace(tensor.dtype, file, tensor.dtype).first->second;
    return stored[piece.key.step][identity] = column.append(tensor);
  }

  void add(const Piece& piece, const HostTensor& tensor, std::uint64_t hash, Index position) {
    const auto& [step, kind, name, occurrence] = piece.key;
    const Box& box = piece.box;
    add(pieces, {step, intern(name_of(kind)), intern(name), occurrence, piece.place, piece.rank,
                 piece.term, piece.terms, intern(name_of(tensor.dtype)),
                 intern(name_of(piece.role)), box.global.dimensions(), padded(box.global),
                 padded(box.offset), padded(box.extent), hash, position, sum_of_squares(tensor)});
  }

  template <class Row>
  void add(GrowingTable<Row>& table, const Row& row) {
    table.pending.push_back(row);
    if (table.pending.size() >= kMaxPendingRows) write_pending();
  }

  void write_pending() {
    for (auto& [dtype, column] : values) column.write_pending();
    strings.append(static_cast<const void*>(pending_strings.data()), std::ssize(pending_strings));
    pending_strings.clear();
    pieces.write_pending();
    calls.write_pending();
    waits.write_pending();
    violations.write_pending();
    overlaps.write_pending();
    curves.write_pending();
  }

  void end_as(const char* mark) {
    write_pending();
    file.flush();
    file.set_attribute(mark, 1);
    file.flush();
    has_ended = true;
  }

  hdf5::File file;
  hdf5::Column strings = hdf5::Column::create(file, "strings", hdf5::text_type(), kRowsPerChunk);
  GrowingTable<PieceRow> pieces{file, "pieces"};
  GrowingTable<CallRow> calls{file, "calls"};
  GrowingTable<WaitRow> waits{file, "waits"};
  GrowingTable<ViolationRow> violations{file, "violations"};
  GrowingTable<OverlapRow> overlaps{file, "overlaps"};
  GrowingTable<CurveRow> curves{file, "curves"};
  std::map<Dtype, ValueColumn> values;
  using Identity = std::tuple<std::uint64_t, Dtype, Box>;
  std::map<int, std::map<Identity, Index>> stored;  // positions, by step
  std::unordered_map<std::string, Text> interned;
  std::vector<const char*> pending_strings;
  bool has_ended = false;
};

TraceWriter::TraceWriter(const Path& path, const std::string& layout_json)
    : output_(std::make_unique<Output>(path)) {
  output_->file.set_attribute("parity_trace_format", kVersion);
  output_->file.set_attribute("layout", layout_json);
  flush();
}

TraceWriter::~TraceWriter() {
  const Path path = output_->file.path();
  const bool has_ended = output_->has_ended;
  output_.reset();
  if (has_ended) seal_trace(path);
}

void TraceWriter::add_values(const Piece& piece, const HostTensor& values) {
  const std::uint64_t hash = hash_of(values, piece.box);
  output_->add(piece, values, hash, output_->position_of(piece, values, hash));
}

void TraceWriter::add_hash(const Piece& piece, const HostTensor& values) {
  output_->add(piece, values, hash_of(values, piece.box), -1);
}

void TraceWriter::add_call(const Call& call) {
  Output& out = *output_;
  out.add(out.calls,
          {call.step, call.rank, out.intern(call.site), out.intern(name_of(call.kind)),
           out.intern(name_of(call.reduction)), out.intern(call.group->name),
           out.intern(fmt::format("{}", fmt::join(call.group->ranks, ","))), call.peer,
           out.intern(name_of(call.cargo.direction)), call.cargo.stage, call.cargo.microbatch,
           out.intern(name_of(call.dtype)), out.intern(name_of(call.role)), call.shape.dimensions(),
           padded(call.shape), out.intern(call.line), out.intern(text_of(call.splits.get()))});
}

void TraceWriter::add_wait(const Wait& wait) {
  output_->add(output_->waits,
               {wait.step, wait.rank, wait.issued, wait.calls.begin, wait.calls.size});
}

void TraceWriter::add_violation(const Violation& violation) {
  Output& out = *output_;
  out.add(out.violations, {violation.step, violation.rank, out.intern(violation.site),
                           out.intern(violation.message)});
}

void TraceWriter::add_overlap(const Overlap& overlap) {
  output_->add(output_->overlaps,
               {overlap.step, overlap.rank, output_->intern(overlap.site), overlap.products});
}

void TraceWriter::add_metric(int step, int rank, Metric metric, double value) {
  output_->add(output_->curves, {step, rank, output_->intern(name_of(metric)), value});
}

void TraceWriter::flush() {
  output_->write_pending();
  output_->file.flush();
}

void TraceWriter::complete() { output_->end_as("complete"); }

void TraceWriter::halt() { output_->end_as("halted"); }

}  // namespace parity
