#pragma once

#include <optional>
#include <string>
#include <utility>

#include <hdf5.h>

#include "core/dtype.h"
#include "core/files.h"

#ifndef H5_HAVE_THREADSAFE
#error "cases write their traces at the same time, which needs a thread-safe build of HDF5"
#endif

// The little of HDF5 that traces use. A failure is an InputError that names the file.
namespace parity::hdf5 {

class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

class File {
 public:
  static File create(const Path& path);
  static File open(const Path& path);

  hid_t id() const { return file_; }
  const Path& path() const { return path_; }

  void set_attribute(const char* name, int value);
  void set_attribute(const char* name, const std::string& value);
  std::optional<int> integer_attribute(const char* name) const;
  std::string text_attribute(const char* name) const;
  bool has(const std::string& dataset) const;
  void flush();

  // Passes on the result of an HDF5 call unless it is negative.
  template <class Status>
  Status checked(Status status) const {
    if (status < 0) fail("HDF5 reports an error");
    return status;
  }
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  File(Path path, bool writing);

  Path path_;
  bool writing_;
  Handle file_{H5I_INVALID_HID};
};

// A one-dimensional dataset that grows at its end. `type` describes an element in memory.
class Column {
 public:
  static Column create(const File& file, const std::string& name, Handle type, Index chunk);
  static Column open(const File& file, const std::string& name, Handle type);

  Index size() const { return size_; }
  void append(const void* elements, Index count);
  void read(Index first, Index count, void* elements) const;

 private:
  Column(const File& file, Handle dataset, Handle type, Index size)
      : file_(&file), dataset_(std::move(dataset)), type_(std::move(type)), size_(size) {}

  std::pair<Handle, Handle> select(Index first, Index count) const;

  const File* file_;
  Handle dataset_;
  Handle type_;
  Index size_;
};

Handle text_type();

// bf16 and fp16 are real floating-point types here, so that h5py reads them as numbers.
Handle element_type(Dtype dtype);

}  // namespace parity::hdf5
