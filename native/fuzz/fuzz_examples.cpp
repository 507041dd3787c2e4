// Feeds arbitrary bytes to the TFRecord kernels. Besides what the sanitizers catch, it checks that
// the decoder accepts whatever the survey does, and that every CPU's path gives the same bytes.

#include <algorithm>
#include <memory>

#include "base/cpu.h"
#include "fuzz/require.h"
#include "tfrecord/example_decoder.h"
#include "tfrecord/example_survey.h"

namespace feedmill {
namespace {

using Bytes = std::vector<uint8_t>;
using WantedFeatures = std::vector<ExampleDecoder::WantedFeature>;

// Mutations almost never keep a checksum, so the input is cut into records at each ff fe, and
// framed here. The buffer has no spare byte, so that any read past it shows.
Bytes framed(Span input) {
  constexpr uint8_t kCut[] = {0xff, 0xfe};
  Bytes frames;
  std::vector<int64_t> offsets{0};
  for (const uint8_t *at = input.data, *end = at + input.size;; at += sizeof kCut) {
    const uint8_t* const cut = std::search(at, end, kCut, kCut + sizeof kCut);
    frames.resize(frames.size() + kFrameHeader);
    frames.insert(frames.end(), at, cut);
    frames.resize(frames.size() + kFrameFooter);
    offsets.push_back(frames.size());
    if ((at = cut) == end) break;
  }
  seal_frames(frames.data(), offsets.data(), offsets.size() - 1);
  return Bytes(frames.begin(), frames.end());
}

// Every buffer's bytes, or nothing after a DecodeFault.
std::optional<Bytes> decoded(Span frames, int64_t rows, const WantedFeatures& wanted,
                             bool raw = false) {
  try {
    ExampleDecoder decoder(frames, rows, wanted, raw);
    std::vector<OutputBuffer*> outputs;
    for (ExampleDecoder::DecodedColumn& column : decoder.columns) {
      FeatureArray& array = *column.array;
      outputs.insert(outputs.end(), {&column.row_validity, &column.row_offsets, &array.validity,
                                     &array.list_offsets, &array.byte_offsets, &array.data});
    }
    std::vector<Bytes> buffers;
    for (OutputBuffer* output : outputs)
      output->data = buffers.emplace_back(output->capacity).data();
    decoder.fill();
    Bytes all{static_cast<uint8_t>(decoder.progress.rows == rows)};
    for (const OutputBuffer* output : outputs) {
      if (output->size > 0) all.insert(all.end(), output->data, output->data + output->size);
    }
    return all;
  } catch (const ExampleDecoder::DecodeFault& fault) {
    require(0 <= fault.row && fault.row < rows, "a fault names a row that was read");
    return std::nullopt;
  }
}

// The keys that have one kind, as a reader would ask for them.
WantedFeatures as_surveyed(const ExampleSurvey& survey) {
  constexpr ValueType kTypes[] = {ValueType::bytes, ValueType::float32, ValueType::int64};
  WantedFeatures wanted;
  for (const bool steps : {false, true}) {
    const KeyTable& keys = steps ? survey.parser().feature_lists : survey.parser().features;
    const auto& every = steps ? survey.feature_lists : survey.features;
    for (size_t i = 0; i < every.size(); ++i) {
      std::vector<ValueType> types;
      for (int kind = 1; kind <= 3; ++kind) {
        if (every[i].first[kind].record >= 0) types.push_back(kTypes[kind - 1]);
      }
      if (types.size() != 1) continue;
      wanted.push_back({keys[i].name, types[0], steps, every[i].most > 1, true});
    }
  }
  return wanted;
}

void exercise(Span frames, uint8_t choice) {
  constexpr int64_t kAll = INT32_MAX;
  limit_instructions(Instructions::avx512);
  ExampleSurvey survey(false);
  const ReadProgress surveyed = survey.add(frames, {0, 0}, kAll, SIZE_MAX);
  WantedFeatures wanted = as_surveyed(survey);
  const std::optional<Bytes> expected = decoded(frames, surveyed.rows, wanted);
  require(expected && expected->front(), "the decoder takes all that the survey passed");

  limit_instructions(static_cast<Instructions>(choice % 3));
  require(ExampleSurvey(false).add(frames, {0, 0}, kAll, SIZE_MAX).rows == surveyed.rows,
          "every path passes the same records");
  require(decoded(frames, surveyed.rows, wanted) == expected, "every path gives the same bytes");

  // Our own shards are decoded with no survey, so their bytes may be anything at all.
  for (ExampleDecoder::WantedFeature& each : wanted) {
    if (each.type == ValueType::int64 && choice & 4) each.type = ValueType::int32;
    if (choice & 8) each.lists = !each.lists;
    if (choice >= 0xf0) each.type = static_cast<ValueType>(choice & 3);
  }
  const std::optional<Bytes> on_older_cpu = decoded(frames, kAll, wanted);
  limit_instructions(Instructions::avx512);
  require(decoded(frames, kAll, wanted) == on_older_cpu, "every path refuses the same values");
  decoded(frames, kAll, {{"record", ValueType::bytes, false, false, false}}, true);
}

}  // namespace
}  // namespace feedmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedmill;
  if (size == 0) return 0;
  const Span input{data + 1, size - 1};
  find_header(input);
  exercise(input, data[0]);
  Bytes frames = framed(input);
  exercise({frames.data(), frames.size()}, data[0]);
  const Bytes cut(frames.begin(), frames.end() - data[0] % frames.size());
  exercise({cut.data(), cut.size()}, data[0]);
  return 0;
}
