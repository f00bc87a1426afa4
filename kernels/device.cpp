#include "kernels/device.h"

#include <stdexcept>

#include <fmt/core.h>

namespace parity {

std::string to_string(const Site& site) {
  std::string text(site.scope);
  text.append("/").append(site.operation);
  if (!site.detail.empty()) text.append("/").append(site.detail);
  return text;
}

void validate(const Site& site, const Kernel& kernel) {
  try {
    validate(kernel);
  } catch (const std::logic_error& error) {
    throw std::logic_error(fmt::format("bad kernel at {}: {}", to_string(site), error.what()));
  }
}

void validate_upload(const HostTensor& values, const Tensor& out) {
  if (values.dtype != out.dtype() || std::ssize(values.bytes) != out.bytes()) {
    throw std::logic_error("upload: the values do not fit the tensor");
  }
}

}  // namespace parity
