// A batch that goes to pyarrow through Arrow's C data interface, which spares a Python object for
// each column and buffer.
#pragma once

#include <array>
#include <deque>
#include <memory>

#include "bindings/bindings.h"

namespace feedmill {

// Create and destroy it with the GIL. Arrays may be added without.
class ExportedBatch {
 public:
  // The first of the buffers is the validity, or null.
  ArrowArray* add(int64_t length, int64_t nulls, std::initializer_list<const void*> buffers,
                  std::vector<ArrowArray*> children = {}) {
    Node& node = nodes_.emplace_back();
    std::copy(buffers.begin(), buffers.end(), node.buffers.begin());
    node.children = std::move(children);
    node.array.length = length;
    node.array.null_count = nulls;
    node.array.n_buffers = buffers.size();
    node.array.buffers = node.buffers.data();
    node.array.n_children = node.children.size();
    node.array.children = node.children.data();
    node.array.release = [](ArrowArray* array) { array->release = nullptr; };
    return &node.array;
  }

  // For a buffer too small to be worth asking Arrow for. It starts as zeros.
  uint8_t* small_buffer(size_t size) { return small_buffers_.emplace_back(size).data(); }

  // What `import` makes of the address of a struct of the columns, which then owns the batch.
  static nb::object imported(std::unique_ptr<ExportedBatch> batch, int64_t rows,
                             std::vector<ArrowArray*> columns, nb::handle import) {
    ArrowArray root = *batch->add(rows, 0, {nullptr}, std::move(columns));
    root.private_data = batch.release();
    root.release = release;
    try {
      return import(reinterpret_cast<uintptr_t>(&root));
    } catch (const nb::python_error&) {
      if (root.release) root.release(&root);
      throw;
    } catch (...) {
      sleep_if_thread_is_exiting(std::current_exception());
      throw;
    }
  }

  std::vector<nb::object> memory;  // what the arrays point into

 private:
  struct Node {
    ArrowArray array{};
    std::array<const void*, 3> buffers{};
    std::vector<ArrowArray*> children;
  };

  // Arrow may drop a batch on any thread, and after Python has ended.
  static void release(ArrowArray* root) {
    root->release = nullptr;
    if (!Py_IsInitialized()) return;
    const WithGil locked;
    delete static_cast<ExportedBatch*>(root->private_data);
  }

  std::deque<Node> nodes_;
  std::deque<std::vector<uint8_t>> small_buffers_;
};

}  // namespace feedmill
