#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <list>
#include <mutex>

#include "bindings/bindings.h"
#include "profile/scan.h"

namespace feedmill::profile {
namespace {

struct BatchSummaries {
  std::vector<Summary> columns;
};

nb::object value_of(const ValueCount& value) {
  if (value.size < 0) return nb::int_(value.key);
  return nb::make_tuple(nb::bytes(value.head.data(), value.head.size()), value.size);
}

nb::object value_of(const Bound& bound, bool is_text) {
  return value_of({bound.key, 1, bound.text.head, is_text ? bound.text.size : -1});
}

bool is_more_frequent(const ValueCount& a, const ValueCount& b) {
  if (a.count != b.count) return a.count > b.count;
  return a.head != b.head ? a.head < b.head : a.key < b.key;
}

// Shared between the scans of one column. It saves work, and never changes the result.
struct ScanHints {
  std::atomic<int64_t> count{0};
  std::atomic<bool> has_too_many{false};
};

// ValueCounters are too large to make for each batch, so each thread borrows a set. Summaries are
// small, and are appended in the batches' order. Either way, the result does not depend on the
// number of threads.
class Profiler {
 public:
  Profiler(size_t columns, size_t most_counted, size_t most_sampled)
      : most_counted_(most_counted),
        most_sampled_(most_sampled),
        summaries_(columns, Summary(ValueSample(most_sampled, 0, 0))),
        hints_(columns) {}

  BatchSummaries scan(uint64_t number, nb::sequence columns) {
    std::deque<ArrowInput> inputs;
    std::vector<std::pair<const ArrowView*, const ArrowView*>> views;
    const auto open = [&](nb::handle array) { return &inputs.emplace_back(array).view(); };
    for (const nb::handle column : columns) {
      const bool is_dictionary = nb::isinstance<nb::tuple>(column);
      views.emplace_back(is_dictionary ? open(column[1]) : open(column),
                         is_dictionary ? open(column[0]) : nullptr);
    }
    if (views.size() != summaries_.size()) throw std::invalid_argument("wrong number of columns");

    const WithoutGil unlocked;
    CounterSets borrowed = borrow();
    BatchSummaries batch;
    batch.columns.reserve(views.size());
    for (size_t i = 0; i < views.size(); ++i) {
      const auto [values, indices] = views[i];
      const ValueSample empty(most_sampled_, mix64(number), hints_[i].count);
      const ScanTargets scan{batch.columns.emplace_back(empty), borrowed.front()[i]};
      if (hints_[i].has_too_many) scan.counter.stop_counting();
      values->is_bytes() ? scan_texts(*values, indices, scan) : scan_numbers(*values, scan);
      hints_[i].count += scan.summary.count;
      if (!scan.counter.is_exact()) hints_[i].has_too_many = true;
    }
    const std::lock_guard lock(mutex_);
    idle_.splice(idle_.begin(), borrowed);
    return batch;
  }

  void add(BatchSummaries& batch) {
    const WithoutGil unlocked;
    for (size_t i = 0; i < batch.columns.size(); ++i) {
      summaries_.at(i).append(std::move(batch.columns[i]));
    }
    batch.columns.clear();
  }

  // Once for each column, after the last batch. report/sketch.py says what the entries mean.
  nb::dict finish(size_t column, size_t top, bool with_texts) {
    Summary summary = std::move(summaries_.at(column));
    const bool is_text = summary.shortest != INT64_MAX;
    ValueCounter all(most_counted_);
    std::vector<ValueCount> counts;
    std::vector<int64_t> pairs, text_keys, ranks(32);
    std::string heads;
    {
      const WithoutGil unlocked;
      for (auto& counters : idle_) all.merge(std::move(counters[column]));
      counts = all.is_exact() ? all.counts() : summary.sample.counts();
      pairs.resize(2 * counts.size());
      for (size_t i = 0; i < counts.size(); ++i) {
        pairs[i] = is_text ? counts[i].size : counts[i].key;
        pairs[counts.size() + i] = counts[i].count;
        if (is_text && with_texts) {
          text_keys.push_back(counts[i].key);
          heads += counts[i].head;
        }
      }
      for (const uint8_t rank : all.ranks()) ++ranks[rank];
      top = std::min(top, counts.size());
      std::partial_sort(counts.begin(), counts.begin() + top, counts.end(), is_more_frequent);
    }
    nb::list commonest;
    for (size_t i = 0; i < top; ++i) {
      commonest.append(nb::make_tuple(value_of(counts[i]), counts[i].count));
    }
    nb::dict found;
    found["count"] = summary.count;
    found["nans"] = summary.nans;
    found["infinities"] = summary.infinities;
    found["rises"] = summary.rises;
    found["falls"] = summary.falls;
    found["low"] = value_of(summary.low, is_text);
    found["high"] = value_of(summary.high, is_text);
    found["total"] = nb::bytes(&summary.total, sizeof summary.total);
    found["sums"] = nb::make_tuple(summary.sum, summary.huge_sum);
    found["sizes"] = nb::make_tuple(summary.shortest, summary.longest);
    found["has_fraction"] = summary.has_fraction;
    found["commonest"] = commonest;
    found["pairs"] = nb::bytes(pairs.data(), pairs.size() * sizeof(int64_t));
    found["text_keys"] = nb::bytes(text_keys.data(), text_keys.size() * sizeof(int64_t));
    found["heads"] = nb::bytes(heads.data(), heads.size());
    found["ranks"] = ranks;
    return found;
  }

 private:
  using CounterSets = std::list<std::vector<ValueCounter>>;

  CounterSets borrow() {
    CounterSets one;
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.emplace_back(summaries_.size(), ValueCounter(most_counted_));
    one.splice(one.begin(), idle_, idle_.begin());
    return one;
  }

  size_t most_counted_, most_sampled_;
  std::vector<Summary> summaries_;
  std::vector<ScanHints> hints_;
  std::mutex mutex_;
  CounterSets idle_;
};

const Binding binding([](nb::module_& module) {
  nb::class_<BatchSummaries>(module, "ProfileBatch");
  nb::class_<Profiler>(module, "Profiler")
      .def(nb::init<size_t, size_t, size_t>())
      .def("scan", &Profiler::scan)
      .def("add", &Profiler::add)
      .def("finish", &Profiler::finish);
});

}  // namespace
}  // namespace feedmill::profile
