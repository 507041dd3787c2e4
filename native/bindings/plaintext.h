// Text between Python and the kernels that read it.
#pragma once

#include <string>
#include <string_view>

#include "bindings/bindings.h"

namespace feedmill {

inline std::string_view text_of(const Buffer& buffer) {
  return {buffer.data<char>(), buffer.size()};
}

inline nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

template <typename Kernel>
auto unlocked(Kernel kernel) {
  const WithoutGil unlocked;
  return kernel();
}

}  // namespace feedmill
