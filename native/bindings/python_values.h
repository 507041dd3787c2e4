// Python's own numbers and strings, to Arrow's and back. Each call needs the GIL.
#pragma once

#include "bindings/bindings.h"
#include "transform/flat_array.h"

namespace feedmill {

// Sets a row, or gives false for all but the plain cases, which serving/requests.py then decides.
using ValueSetter = bool (*)(PyObject* value, FlatArray& out, int64_t row);

ValueSetter setter_for(char format);

nb::object first_value(const FlatArray& array);

}  // namespace feedmill
