#include <nanobind/stl/string.h>

#include <optional>

#include "bindings/bindings.h"
#include "bindings/to_buffer.h"
#include "models/word_lookup.h"

namespace feedmill {
namespace {

Texts texts_of(const ArrowView& view) {
  if (view.format() != "U") view.refuse();
  return {view.byte_data(), view.values<int64_t>(), size_t(view.length())};
}

const uint8_t* flags_of(const Buffer& boundaries) {
  if (boundaries.size() == 256 * 256) return boundaries.data();
  throw std::invalid_argument("there must be a flag for each pair of bytes");
}

nb::tuple split_words(nb::handle texts, nb::handle boundaries) {
  const ArrowInput input(texts);
  const Buffer pairs(boundaries);
  std::optional<WordOffsets> found;
  {
    const WithoutGil unlocked;
    found.emplace(texts_of(input.view()), flags_of(pairs));
  }
  return nb::make_tuple(to_buffer(found->firsts), to_buffer(found->words));
}

// Holds the texts for as long as their lookup needs them.
class Lookup {
 public:
  Lookup(WordCache& cache, nb::handle texts, nb::handle boundaries) : input_(texts) {
    const Buffer pairs(boundaries);
    const WithoutGil unlocked;
    lookup_.emplace(cache, texts_of(input_.view()), flags_of(pairs));
  }

  nb::list unknown(const std::string& separator, size_t least_bytes) const {
    nb::list texts;
    std::string text;
    for (const Word& word : lookup_->unknown()) {
      text.append(reinterpret_cast<const char*>(word.bytes.data), word.bytes.size) += separator;
      if (text.size() < least_bytes && &word != &lookup_->unknown().back()) continue;
      PyObject* decoded = PyUnicode_FromStringAndSize(text.data(), text.size());
      if (!decoded) throw nb::python_error();
      texts.append(nb::steal(decoded));
      text.clear();
    }
    return texts;
  }

  bool learn(nb::handle ids, uint32_t separator) {
    const Buffer given(ids);
    std::optional<WithoutGil> unlocked;
    if (lookup_->unknown().size() > kFewWords) unlocked.emplace();
    return lookup_->learn(given.data<uint32_t>(), given.size() / sizeof(uint32_t), separator);
  }

  nb::tuple encoded() const {
    if (!lookup_->unknown().empty()) throw std::logic_error("some words have no ids yet");
    nb::object offsets = allocate((input_.view().length() + 1) * sizeof(int64_t));
    nb::object ids = allocate(lookup_->id_count() * sizeof(uint32_t));
    const Buffer offsets_out(offsets, true), ids_out(ids, true);
    {
      const WithoutGil unlocked;
      lookup_->write(offsets_out.data<int64_t>(), ids_out.data<uint32_t>());
    }
    return nb::make_tuple(offsets, ids);
  }

 private:
  // They take less time than handing the GIL over.
  static constexpr size_t kFewWords = 100;

  ArrowInput input_;
  std::optional<WordLookup> lookup_;
};

const Binding binding([](nb::module_& module) {
  module.def("split_words", split_words);
  nb::class_<WordCache>(module, "WordCache")
      .def(nb::init<size_t>())
      .def_prop_ro("is_full", &WordCache::is_full);
  nb::class_<Lookup>(module, "WordLookup")
      .def(nb::init<WordCache&, nb::handle, nb::handle>(), nb::keep_alive<1, 2>())
      .def("unknown", &Lookup::unknown)
      .def("learn", &Lookup::learn)
      .def("encoded", &Lookup::encoded);
});

}  // namespace
}  // namespace feedmill
