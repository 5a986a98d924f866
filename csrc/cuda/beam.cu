// Log-softmax, top-k and a beam's bookkeeping, in one reading of the logits.
//
// A warp reads a chunk of a row, and leaves only its log-sum-exp and its peak, the best logit that
// is not barred. A sentence's best k continuations lie in the k chunks with the best peaks. So a
// block for each sentence reads those again and, with a lane for each place in the beam, decides
// which hypotheses go on and which end.
#include "cuda/common.cuh"

namespace cover_fast::cuda {
namespace {

static_assert(kMaxPlaces == kLanes);
constexpr int kEach = kChunk / kLanes;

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

// The keys of each warp's ranking, for the next one to choose among.
using Rankings = Key[kMaxPlaces][kLanes];

__device__ inline Key select_best(int count, const Rankings& rankings) {
  return select_best(count, [&](const auto& visit) {
    for (int i = 0; i < count; ++i) visit(rankings[i][lane()]);
  });
}

// This lane's part of a chunk. Past the row's end, logits are -inf.
struct Chunk {
  int first;
  float logits[kEach];
  bool barred[kEach];

  __device__ Chunk(const BeamStep& in, int64_t row, int chunk) : first(chunk * kChunk + lane()) {
    const int columns = in.columns;
    const float* row_logits = in.logits + row * columns;
    const bool* row_barred = in.barred + row * in.barred_stride;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int inside = column(i) < columns ? column(i) : columns - 1;
      const float logit = row_logits[inside];
      barred[i] = row_barred[inside];
      logits[i] = column(i) < columns ? logit : -INFINITY;
    }
  }

  __device__ int column(int i) const { return first + i * kLanes; }
  __device__ float allowed(int i) const { return barred[i] ? -INFINITY : logits[i]; }
};

// The rows of dead hypotheses are skipped, and their results are never used.
__global__ void scan_chunks(BeamStep in) {
  const int64_t at = warp_in_grid(), row = at / in.chunks;
  if (row >= in.batch * in.places || in.totals[row] == -INFINITY) return;
  const Chunk chunk(in, row, at - row * in.chunks);

  float most = -FLT_MAX, peak = -INFINITY, total = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    most = fmaxf(most, chunk.logits[i]);
    peak = fmaxf(peak, chunk.allowed(i));
  }
  most = warp_max(most);
  peak = warp_max(peak);
#pragma unroll
  for (int i = 0; i < kEach; ++i) total += __expf(chunk.logits[i] - most);
  total = warp_sum(total);
  if (lane() != 0) return;
  in.normalisers[at] = most + logf(total);
  in.peaks[at] = peak;
}

__device__ inline float log_sum_exp(const float* x, int count) {
  float most = -FLT_MAX, total = 0;
  for (int i = lane(); i < count; i += kLanes) most = fmaxf(most, x[i]);
  most = warp_max(most);
  for (int i = lane(); i < count; i += kLanes) total += expf(x[i] - most);
  return most + logf(warp_sum(total));
}

// What turns a row's logits into the log-probabilities of its continuations.
struct Row {
  float total, normaliser;

  __device__ float sum(float logit) const { return logit - normaliser + total; }
  __device__ bool is_broken() const { return !(fabsf(normaliser) < INFINITY); }
};

// Gives lane k the k-th best continuation of sentence `b`, and fills in `rows`. Its index is
// place * columns + column. The whole block calls this.
__device__ inline Key best_continuations(const BeamStep& in, int64_t b, Row* rows) {
  __shared__ Rankings chunks_by_row, columns_by_chunk;
  const int places = in.places, columns = in.columns, chunks = in.chunks;

  for (int place = warp(); place < places; place += kWarps) {
    const int64_t first = (b * places + place) * chunks;
    Row row = {in.totals[b * places + place], 0};
    Key key = kNone;
    if (row.total != -INFINITY) {
      row.normaliser = log_sum_exp(in.normalisers + first, chunks);
      key = select_best(places, [&](const auto& visit) {
        for (int i = lane(); i < chunks; i += kLanes) {
          visit(make_key(row.sum(in.peaks[first + i]), place * chunks + i));
        }
      });
    }
    chunks_by_row[place][lane()] = key;
    if (lane() == 0) rows[place] = row;
  }
  __syncthreads();

  const Key best_chunks = select_best(places, chunks_by_row);
  for (int rank = warp(); rank < places; rank += kWarps) {
    Key key = warp_max(lane() == rank ? best_chunks : kNone);
    if (key != kNone) {
      const int place = index_of(key) / chunks;
      const Chunk chunk(in, b * places + place, index_of(key) % chunks);
      Key keys[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        keys[i] = make_key(rows[place].sum(chunk.allowed(i)), place * columns + chunk.column(i));
      }
      key = select_best(places, [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kEach; ++i) visit(keys[i]);
      });
    }
    columns_by_chunk[rank][lane()] = key;
  }
  __syncthreads();
  return select_best(places, columns_by_chunk);
}

// A block has one sentence.
__global__ void advance(BeamStep in) {
  __shared__ Row rows[kMaxPlaces];
  const int places = in.places, columns = in.columns;
  const int64_t b = blockIdx.x, first_row = b * places;
  // Read early, so that the ranking hides the wait for them.
  const int64_t free = in.free[b], step = in.steps[b], limit = in.limits[b];
  const float best = in.best[b], margin = *in.margin;
  const Key key = best_continuations(in, b, rows);
  if (warp() != 0) return;

  const bool broken = warp_sum(int{lane() < places && rows[lane()].is_broken()}) > 0;
  const float sum = key ? score_of(key) : -INFINITY;
  const float floor = fmaxf(best, warp_max(sum)) - margin;
  const bool taken = key != kNone && lane() < free && sum >= floor && !broken;
  const int choice = taken ? index_of(key) : 0;
  const int64_t token = in.ids[choice % columns];
  const bool ended = taken && (token == in.end || step + 1 == limit);
  const int endings = warp_sum(int{ended});
  const float best_ending = warp_max(ended ? sum : -INFINITY);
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
  launch(queue, advance, in.batch, in);
}

}  // namespace cover_fast::cuda
