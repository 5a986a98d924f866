// The kernels' temporary memory.
//
// Memory that is fresh from the system costs a page fault for every 4 KB, which can be a sixth of
// an LSTM layer's time. So large blocks ask for huge pages, and each thread keeps the last few that
// it has used. Nothing is ever read from a block that an earlier call wrote.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

namespace cover_fast::cpu {

constexpr size_t kHugePage = 2 << 20;

// For the whole huge pages within these bytes. The system is free to ignore it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (std::align(kHugePage, kHugePage, data, bytes)) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

// Uninitialised floats that start on a cache line.
class Scratch {
 public:
  explicit Scratch(int64_t count) : block_(count ? take(count * sizeof(float)) : Block{}) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { keep(std::move(block_)); }

  float* data() const { return block_.data.get(); }

 private:
  static constexpr size_t kMaxSpareBlocks = 16;
#if defined(__SANITIZE_ADDRESS__)
  static constexpr size_t kMaxSpareBytes = 0;  // a reused block could hide an overrun
#else
  static constexpr size_t kMaxSpareBytes = 64 << 20;
#endif

  struct Free {
    void operator()(float* data) const { std::free(data); }
  };
  struct Block {
    std::unique_ptr<float, Free> data;
    size_t bytes = 0;
  };

  // The most recently used comes last.
  static std::vector<Block>& spare() {
    thread_local std::vector<Block> blocks;
    blocks.reserve(kMaxSpareBlocks + 1);
    return blocks;
  }

  static Block take(size_t bytes) {
    std::vector<Block>& blocks = spare();
    for (size_t i = blocks.size(); i-- > 0;) {
      if (blocks[i].bytes < bytes || blocks[i].bytes > 2 * bytes) continue;
      Block found = std::move(blocks[i]);
      blocks.erase(blocks.begin() + i);
      return found;
    }
    const bool huge = kMaxSpareBytes && bytes >= kHugePage / 2;
    if (huge) bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* data;
    if (posix_memalign(&data, huge ? kHugePage : 64, bytes)) throw std::bad_alloc();
    prefer_huge_pages(data, bytes);
    return {std::unique_ptr<float, Free>(static_cast<float*>(data)), bytes};
  }

  static void keep(Block block) {
    if (!block.data || block.bytes > kMaxSpareBytes) return;
    std::vector<Block>& blocks = spare();
    blocks.push_back(std::move(block));
    size_t total = 0;
    for (const Block& kept : blocks) total += kept.bytes;
    while (total > kMaxSpareBytes || blocks.size() > kMaxSpareBlocks) {
      total -= blocks.front().bytes;
      blocks.erase(blocks.begin());
    }
  }

  Block block_;
};

}  // namespace cover_fast::cpu
