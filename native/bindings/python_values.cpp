#include "bindings/python_values.h"

#include "base/numbers.h"

namespace feedmill {
namespace {

template <typename T>
bool set_number(PyObject* value, FlatArray& out, int64_t row) {
  if (value == Py_None) return out.set_null(row), true;
  T& to = out.values<T>()[row];
  if (PyFloat_Check(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    return (is_float<T> || std::abs(number) < 0x1p53) && convert(number, to);
  }
  if (!PyLong_CheckExact(value)) return false;
  int overflows = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflows);
  return !overflows && convert(number, to);
}

bool set_bool(PyObject* value, FlatArray& out, int64_t row) {
  if (value == Py_None) return out.set_null(row), true;
  out.values<uint8_t>()[row >> 3] |= (value == Py_True) << (row & 7);
  return PyBool_Check(value);
}

template <bool takes_bytes>
bool set_bytes(PyObject* value, FlatArray& out, int64_t row) {
  const char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyUnicode_Check(value)) {
    if (!(data = PyUnicode_AsUTF8AndSize(value, &size))) return PyErr_Clear(), false;
  } else if (takes_bytes && PyBytes_Check(value)) {
    data = PyBytes_AS_STRING(value), size = PyBytes_GET_SIZE(value);
  } else if (value == Py_None) {
    out.set_null(row);
  } else {
    return false;
  }
  out.append(row, {reinterpret_cast<const uint8_t*>(data), size_t(size)});
  return true;
}

}  // namespace

ValueSetter setter_for(char format) {
  if (format == 'u' || format == 'U') return set_bytes<false>;
  if (format == 'z' || format == 'Z') return set_bytes<true>;
  return visit_kind(format, [](auto like) -> ValueSetter {
    if constexpr (std::is_same_v<decltype(like), bool>) {
      return set_bool;
    } else {
      return set_number<decltype(like)>;
    }
  });
}

nb::object first_value(const FlatArray& array) {
  const ArrowView view = array.view();
  if (!view.validity()[0]) return nb::none();
  if (array.format() == 'b') return nb::bool_(view.bitmap(1)[0]);
  if (Span bytes; visit_bytes(view, [&](auto get) { bytes = get(0); })) {
    const char* data = reinterpret_cast<const char*>(bytes.data);
    if (view.is_one_of("uU")) return nb::str(data, bytes.size);
    return nb::bytes(data, bytes.size);
  }
  return visit_kind(array.format(),
                    [&](auto like) { return nb::cast(+*view.values<decltype(like)>()); });
}

}  // namespace feedmill
