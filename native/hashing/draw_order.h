// Orders rows by a random draw of their numbers, which is how a shuffle of any size is defined.
#pragma once

#include <cstdint>

namespace feedmill {

void fill_draws(uint64_t key, const uint64_t* numbers, uint64_t count, uint64_t* out);

// Fills `order` with 0 to count - 1, by which of `groups` equal ranges the draw of first + i falls
// in, and `starts` with the groups + 1 places where they begin and end.
void group_by_draw(uint64_t key, uint64_t first, uint32_t count, uint32_t groups, uint32_t* order,
                   int64_t* starts);

// Fills `order` with the places in `numbers`, which must all differ, in the order of their draws.
void sort_by_draw(uint64_t key, const uint64_t* numbers, uint32_t count, uint32_t* order);

}  // namespace feedmill
