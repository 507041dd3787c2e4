// Lends Memory to Python as a buffer, and to torch through DLPack.
#include "bindings/lent_memory.h"

#include <atomic>
#include <vector>

namespace feedmill {
namespace {

// DLPack fixes the layout: this is its DLManagedTensor.
struct Exchanged {
  void* data;
  int32_t device_type, device_number, dimensions;
  uint8_t kind, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
  void* owner;
  void (*release)(Exchanged*);
};

constexpr int32_t on_cpu = 1;

// Goes with the last of its tensors. That takes no GIL, where an array of numpy's would.
struct Loan {
  Memory memory;
  int64_t shape[2], strides[2];
  std::vector<Exchanged> tensors;
  std::atomic<int64_t> holders{1};

  static void release(Loan* loan) {
    if (--loan->holders == 0) delete loan;
  }
};

// A consumer that takes the tensor renames its capsule.
void release_unless_taken(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, "dltensor")) return;
  auto* tensor = static_cast<Exchanged*>(PyCapsule_GetPointer(capsule, "dltensor"));
  tensor->release(tensor);
}

}  // namespace

nb::list tensors(const Memory& memory, uint8_t kind, int size, int64_t rows, int64_t columns,
                 bool by_rows, nb::callable from_capsule) {
  if (size <= 0 || rows < 0 || columns < 0 || size_t(size * rows * columns) != memory.size) {
    throw std::invalid_argument("the tensors do not fill the memory");
  }
  const std::unique_ptr<Loan, void (*)(Loan*)> loan(
      new Loan{memory, {rows, columns}, {by_rows ? columns : 1, 1}, {}}, Loan::release);
  loan->tensors.resize(by_rows ? 1 : columns);
  nb::list made;
  uint8_t* data = memory.data.get();
  for (Exchanged& tensor : loan->tensors) {
    const auto release = [](Exchanged* own) { Loan::release(static_cast<Loan*>(own->owner)); };
    tensor = {data,        on_cpu,        0, by_rows ? 2 : 1, kind,   uint8_t(8 * size), 1,
              loan->shape, loan->strides, 0, loan.get(),      release};
    const nb::object capsule = nb::steal(PyCapsule_New(&tensor, "dltensor", release_unless_taken));
    if (!capsule) throw nb::python_error();
    ++loan->holders;
    made.append(from_capsule(capsule));
    data += rows * size;
  }
  return made;
}

namespace {

int lend_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) {
    PyErr_SetString(PyExc_BufferError, "this Memory was never allocated");
    return -1;
  }
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, memory.data.get(), memory.size, false, flags);
}

const Binding binding([](nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(lend_buffer)}, {}};
  nb::class_<Memory>(module, "Memory", nb::type_slots(slots)).def("tensors", tensors);
  module.def("whole_slab", whole_slab);
});

}  // namespace
}  // namespace feedmill
