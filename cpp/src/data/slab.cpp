#include "wdro/data/slab.hpp"

#include <cstdint>
#include <stdexcept>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace wdro {

Slab::Slab(Index rows, Index columns) : rows_(rows) {
  constexpr Index kPageBytes = 1 << 21, kPage = kPageBytes / sizeof(double);
  const Index size = rows * columns, pages = size < kPage ? 0 : size / kPage + 1;
  storage_.resize(pages > 0 ? (pages + 1) * kPage : size);
  next_ = storage_.data();
  if (pages == 0) return;
  next_ += (kPageBytes - reinterpret_cast<std::uintptr_t>(next_) % kPageBytes) / sizeof(double);
#if defined(__linux__)
  madvise(next_, pages * kPageBytes, MADV_HUGEPAGE);
#endif
}

Eigen::Map<Matrix> Slab::take(Index columns) {
  if (rows_ * columns > storage_.data() + storage_.size() - next_)
    throw std::logic_error("slab too small");
  return {std::exchange(next_, next_ + rows_ * columns), rows_, columns};
}

}  // namespace wdro
