#include "transform/program.h"

namespace feedmill {

FlatArrays run_calls(const std::vector<Call>& calls, Inputs columns, int64_t rows) {
  FlatArrays results;
  results.reserve(calls.size());
  columns.reserve(columns.size() + calls.size());
  Inputs inputs;
  for (const Call& call : calls) {
    inputs.clear();
    for (const size_t number : call.inputs) inputs.push_back(columns.at(number));
    FlatArray& out = *results.emplace_back(std::make_shared<FlatArray>(call.format, rows));
    try {
      call.kernel(inputs, out);
    } catch (const ValueFault& fault) {
      throw CallFault{results.size() - 1, fault.row};
    }
    columns.push_back(out.view());
  }
  return results;
}

ArrowArray exported(FlatArrays columns, int64_t rows, const std::vector<ArrowArray*>& handed_on) {
  struct Batch {
    ~Batch() {
      for (ArrowArray& array : arrays) {
        if (array.release) array.release(&array);
      }
    }

    FlatArrays columns;
    std::vector<ArrowArray> arrays{};
    std::vector<ArrowArray*> children{};
    const void* validity = nullptr;
  };
  auto batch = std::make_unique<Batch>();
  batch->columns = std::move(columns);
  batch->arrays.reserve(batch->columns.size());
  size_t moved = 0;
  for (const auto& column : batch->columns) {
    batch->arrays.push_back(column ? column->array() : *handed_on.at(moved));
    if (!column) handed_on[moved++]->release = nullptr;
  }
  for (ArrowArray& array : batch->arrays) batch->children.push_back(&array);
  ArrowArray root{};
  root.length = rows;
  root.n_buffers = 1;
  root.buffers = &batch->validity;
  root.n_children = batch->children.size();
  root.children = batch->children.data();
  root.private_data = batch.release();
  root.release = [](ArrowArray* array) {
    delete static_cast<Batch*>(array->private_data);
    array->release = nullptr;
  };
  return root;
}

}  // namespace feedmill
