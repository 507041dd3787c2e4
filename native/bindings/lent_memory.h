#pragma once

#include "bindings/bindings.h"
#include "rows/memory.h"

namespace feedmill {

// One matrix if it is `by_rows`, and else a vector for each column. `kind` is DLPack's.
nb::list tensors(const Memory& memory, uint8_t kind, int size, int64_t rows, int64_t columns,
                 bool by_rows, nb::callable from_capsule);

}  // namespace feedmill
