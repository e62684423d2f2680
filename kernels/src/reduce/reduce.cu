// The loops of a reduction, in the order that `mod.rs` gives. A CUDA block takes a tile, and the
// last to finish also takes the tiles' results. Mirrors `host.rs`.

struct Tiling { unsigned long long len, tile; };

union Words {
  Partial partial;
  unsigned long long word[sizeof(Partial) / 8];
};

// So many loads are under way for each thread.
constexpr int BATCH = 8;

// `__threadfence` is sequentially consistent, which takes longer and is not needed.
SKELETON void fence() {
#if __CUDA_ARCH__ >= 700
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
  __threadfence();
#endif
}

// The result is thread 0's.
template <class Element, class Combine>
SKELETON Partial fold(size_t start, size_t end, Partial sum, Element element, Combine combine) {
  for (size_t first = start + threadIdx.x; first < end; first += BATCH * THREADS) {
    Partial batch[BATCH];
    // Reading the last element again keeps the loads free of branches.
#pragma unroll
    for (int i = 0; i < BATCH; ++i) batch[i] = element(first + i * THREADS < end ? first + i * THREADS : end - 1);
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + i * THREADS < end) sum = combine(sum, batch[i]);
  }

  // Each level writes a part of its own, so one barrier serves it.
  __shared__ Partial lanes[THREADS];
#pragma unroll
  for (unsigned half = THREADS / 2; half >= WARP; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) lanes[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum = combine(sum, lanes[threadIdx.x + half]);
  }
  if (threadIdx.x < WARP) {
#pragma unroll
    for (unsigned half = WARP / 2; half > 0; half /= 2) {
      Words other = {sum};
      for (auto& word : other.word) word = __shfl_down_sync(unsigned((1ull << WARP) - 1), word, half, WARP);
      sum = combine(sum, other.partial);
    }
  }
  return sum;
}

template <class Map, class Combine, class Store>
SKELETON void reduce(Tiling tiling, unsigned long long* scratch, Partial identity, Map map,
                     Combine combine, Store store) {
  size_t start = blockIdx.x * tiling.tile, end = start + tiling.tile;
  Partial sum = fold(start, end < tiling.len ? end : tiling.len, identity, map, combine);

  if (gridDim.x > 1) {
    constexpr int WORDS = sizeof(Partial) / 8;
    volatile unsigned long long* partials = scratch + 1;
    __shared__ bool is_last;
    if (threadIdx.x == 0) {
      Words own = {sum};
      for (int i = 0; i < WORDS; ++i) partials[blockIdx.x * WORDS + i] = own.word[i];
      // The first fence releases this block's result to whoever sees its count. The second acquires
      // all the others' for the last, and the barrier passes them on to the rest of its threads.
      // The counter wraps to zero, ready for the next launch.
      fence();
      is_last = atomicInc((unsigned*)scratch, gridDim.x - 1) == gridDim.x - 1;
      if (is_last) fence();
    }
    __syncthreads();
    if (!is_last) return;
    auto partial = [&](size_t tile) {
      Words words;
      for (int i = 0; i < WORDS; ++i) words.word[i] = partials[tile * WORDS + i];
      return words.partial;
    };
    sum = fold(0, gridDim.x, identity, partial, combine);
  }
  if (threadIdx.x == 0) store(sum);
}
