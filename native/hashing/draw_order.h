// Orders rows by their draws, which is how a shuffle of any size is defined. A row's draw is the
// random number splitmix(key, row number).
#pragma once

#include <cstdint>

namespace feedmill {

void fill_draws(uint64_t key, const uint64_t* numbers, uint64_t count, uint64_t* out);

// Splits the range of draws into `groups` equal parts. Fills `order` with 0 to count - 1, grouped
// by the part that the draw of first + i falls in, and `starts` with the groups + 1 offsets of
// those groups in `order`.
void group_by_draw(uint64_t key, uint64_t first, uint32_t count, uint32_t groups, uint32_t* order,
                   int64_t* starts);

// Fills `order` with the indices into `numbers`, which must all differ, sorted by their draws.
void sort_by_draw(uint64_t key, const uint64_t* numbers, uint32_t count, uint32_t* order);

}  // namespace feedmill
