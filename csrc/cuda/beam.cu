// Log-softmax, top-k and a beam's bookkeeping, in one reading of the logits.
//
// A warp holds a chunk of a row in registers, and leaves only its log-sum-exp and its best few.
// Then a block for each sentence merges these and, with a lane for each place in the beam, decides
// which hypotheses go on and which end.
#include "cuda/common.cuh"

namespace cover_fast::cuda {
namespace {

static_assert(kMaxPlaces == kLanes);

// A score and an index in one integer, which orders by the score and then prefers the lower index.
// No two are equal, so the k-th best is simply the best that is below the one before.
using Key = unsigned long long;
constexpr Key kNone = 0, kAboveAll = ~Key{0};
constexpr unsigned kSign = 0x80000000;

__device__ inline Key make_key(float score, unsigned index) {
  const unsigned bits = __float_as_uint(score);
  return score > -INFINITY ? Key{bits & kSign ? ~bits : bits | kSign} << 32 | ~index : kNone;
}

__device__ inline float score_of(Key key) {
  const unsigned bits = key >> 32;
  return __uint_as_float(bits & kSign ? bits ^ kSign : ~bits);
}

__device__ inline unsigned index_of(Key key) { return ~static_cast<unsigned>(key); }

// Gives lane k the warp's k-th best key. for_each_key(visit) shows `visit` each key of this lane.
template <class ForEachKey>
__device__ inline Key select_best(int count, const ForEachKey& for_each_key) {
  Key bound = kAboveAll, mine = kNone;
  for (int k = 0; k < count; ++k) {
    Key best = kNone;
    for_each_key([&](Key key) { best = key < bound && key > best ? key : best; });
    bound = warp_max(best);
    if (lane() == k) mine = bound;
  }
  return mine;
}

__global__ void scan_chunks(BeamStep in) {
  constexpr int kEach = kChunk / kLanes;
  const int64_t chunk = warp_in_grid(), row = chunk / in.chunks;
  if (row >= in.batch * in.places || in.totals[row] == -INFINITY) return;
  const int columns = in.columns, first = chunk % in.chunks * kChunk + lane();
  const float* logits = in.logits + row * columns;
  const bool* barred = in.barred + row * in.barred_stride;

  float x[kEach], most = -FLT_MAX, total = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int column = first + i * kLanes;
    x[i] = column < columns ? logits[column] : -INFINITY;
    most = fmaxf(most, x[i]);
  }
  most = warp_max(most);

  Key keys[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int column = first + i * kLanes;
    total += __expf(x[i] - most);
    keys[i] = column < columns && !barred[column] ? make_key(x[i], column) : kNone;
  }
  total = warp_sum(total);
  const Key mine = select_best(in.places, [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) visit(keys[i]);
  });
  if (lane() == 0) in.normalisers[chunk] = most + logf(total);
  if (lane() < in.places) in.candidates[chunk * in.places + lane()] = mine;
}

__device__ inline float log_sum_exp(const float* x, int64_t count) {
  float most = -FLT_MAX, total = 0;
  for (int64_t i = lane(); i < count; i += kLanes) most = fmaxf(most, x[i]);
  most = warp_max(most);
  for (int64_t i = lane(); i < count; i += kLanes) total += expf(x[i] - most);
  return most + logf(warp_sum(total));
}

// A block has one sentence. Its warps first rank the rows, and then one of them ranks the results.
__global__ void merge_chunks(BeamStep in) {
  __shared__ Key ranked[kMaxPlaces][kLanes];
  __shared__ bool not_finite[kMaxPlaces];
  const int places = in.places, columns = in.columns;
  const int64_t b = blockIdx.x, first_row = b * places, each = in.chunks * places;

  for (int place = warp(); place < places; place += kWarps) {
    const int64_t row = first_row + place;
    const float total = in.totals[row];
    float normaliser = 0;
    Key key = kNone;
    if (total != -INFINITY) {
      normaliser = log_sum_exp(in.normalisers + row * in.chunks, in.chunks);
      key = select_best(places, [&](const auto& visit) {
        for (int64_t i = lane(); i < each; i += kLanes) visit(in.candidates[row * each + i]);
      });
    }
    const float score = score_of(key) - normaliser + total;
    ranked[place][lane()] = key ? make_key(score, place * columns + index_of(key)) : kNone;
    if (lane() == 0) not_finite[place] = !(fabsf(normaliser) < INFINITY);
  }
  __syncthreads();
  if (threadIdx.x >= kLanes) return;

  const int64_t free = in.free[b], step = in.steps[b];
  const float best = in.best[b];
  const bool broken = warp_sum(int{lane() < places && not_finite[lane()]}) > 0;
  const Key key = select_best(places, [&](const auto& visit) {
    for (int place = 0; place < places; ++place) visit(ranked[place][lane()]);
  });
  const float sum = key ? score_of(key) : -INFINITY;
  const float floor = fmaxf(best, warp_max(sum)) - *in.margin;
  const bool taken = key != kNone && lane() < free && sum >= floor && !broken;
  const int choice = taken ? index_of(key) : 0;
  const int64_t token = in.ids[choice % columns];
  const bool ended = taken && (token == in.end || step + 1 == in.limits[b]);
  const int endings = warp_sum(int{ended});
  const float best_ending = warp_max(ended ? sum : -INFINITY);
  __syncwarp();  // all have read the sentence's numbers
  if (lane() == 0) {
    in.free[b] = free - endings;
    in.steps[b] = step + 1;
    in.best[b] = fmaxf(best, best_ending);
  }
  if (lane() >= places) return;
  const int64_t row = first_row + lane();
  const int64_t page = step < 0 ? 0 : step < in.max_steps ? step : in.max_steps - 1;
  const int64_t at = page * in.batch * places + row;
  const int64_t parent = first_row + choice / columns;
  in.parents[row] = parent;
  in.tokens[row] = token;
  in.history[2 * at] = parent;
  in.history[2 * at + 1] = token;
  in.totals[row] = taken && !ended ? sum : -INFINITY;
  in.finals[at] = broken ? NAN : ended ? sum : -INFINITY;
}

}  // namespace

void advance_beams(Queue queue, const BeamStep& in) {
  const int64_t blocks = ceil_div(in.batch * in.places * in.chunks, kWarps);
  launch(queue, scan_chunks, blocks, in);
  launch(queue, merge_chunks, in.batch, in);
}

}  // namespace cover_fast::cuda
