// A convolution as a matrix product: target blocks are rows, target siblings are columns, and the
// sum runs over source cells. One CUDA block takes one subgrid.
//
// Threads share the work as the m16n8k8 instruction does. Thread (group, quarter) ends up with
// siblings `quarter` and `quarter + 4` of blocks `group` and `group + 8` of each 16 that it helps
// with. Without a matrix unit it computes the same sums alone, in the same order.

// The threads that share 16 blocks. Only the matrix instruction needs them to be a warp.
constexpr int TEAM = 32;
constexpr int ROW_TILES = 128 / THREADS;

SKELETON void fill_tile(double2* tile, const double* field, const unsigned* neighbours, Sizes sizes) {
  int reach = sizes.stencil_reach, edge = 4 + 2 * reach;
  // A thread keeps its place in the xy plane, so that its loads are independent and cheap.
  for (int piece = threadIdx.x; piece < edge * edge * 4; piece += THREADS) {
    int x = piece / 4 % edge - reach, y = piece / 4 / edge - reach;
#pragma unroll
    for (int z = -2; z < 6; ++z) {
      if (z < -reach || z >= 4 + reach) continue;
      unsigned link = neighbours[block_slot(x, y, z)];
      double2* to = tile + (z + reach) * edge * edge * 4 + piece;
      if (link == UNLINKED) {
        *to = {0, 0};
        continue;
      }
      const double* from = block_of(field, sizes, link / 8, block_index(x, y, z)) + piece % 4 * 2;
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                   :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from) : "memory");
#else
      *to = *(const double2*)from;
#endif
    }
  }
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// `sums` is indexed by row tile, 2 × (upper block) + (upper sibling), and sum.
template <int SUMS>
SKELETON void add_offset(double (&sums)[ROW_TILES][4][SUMS], const double2* sources,
                         const int (&rows)[ROW_TILES][2], const double2* weights) {
  unsigned quarter = threadIdx.x % 4;
#if MATRIX_UNIT
  static_assert(WARP == TEAM);
  __syncwarp();
  unsigned group = threadIdx.x % TEAM / 4, target = group / 2 + group % 2 * 4;
  double2 b[SUMS];
#pragma unroll
  for (int sum = 0; sum < SUMS; ++sum) b[sum] = weights[(sum * 8 + target) * 4 + quarter];
#pragma unroll
  for (int row = 0; row < ROW_TILES; ++row) {
    double2 lower = sources[rows[row][0] + quarter], upper = sources[rows[row][1] + quarter];
    auto& c = sums[row];
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum)
      asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+d"(c[0][sum]), "+d"(c[1][sum]), "+d"(c[2][sum]), "+d"(c[3][sum])
          : "d"(lower.x), "d"(upper.x), "d"(lower.y), "d"(upper.y), "d"(b[sum].x), "d"(b[sum].y));
  }
#else
#pragma unroll 1
  for (int step = 0; step < 8; ++step) {
    int source = step % 4 * 2 + step / 4;  // SOURCE_ORDER
#pragma unroll
    for (int part = 0; part < ROW_TILES * 4; ++part) {
      double value = ((const double*)(sources + rows[part / 4][part / 2 % 2]))[source];
      const double* weight = (const double*)weights + (quarter + part % 2 * 4) * 8 + source;
      double* c = sums[part / 4][part % 4];
#pragma unroll
      for (int sum = 0; sum < SUMS; ++sum) c[sum] = fma(value, weight[sum * 64], c[sum]);
    }
  }
#endif
}

template <int SUMS, class Cell>
SKELETON void convolve(const double* field, const double* weights, const unsigned* links,
                       const StencilEntry* stencil, Sizes sizes, Cell cell) {
  extern __shared__ double2 tile[];
  fill_tile(tile, field, links + blockIdx.x * 27, sizes);

  int reach = sizes.stencil_reach, edge = 4 + 2 * reach;
  auto tile_step = [&](int x, int y, int z) { return ((z * edge + y) * edge + x) * 4; };
  unsigned first_block = threadIdx.x / TEAM * ROW_TILES * 16 + threadIdx.x % TEAM / 4;
  int rows[ROW_TILES][2];
#pragma unroll
  for (int half = 0; half < ROW_TILES * 2; ++half) {
    int3 block = block_coordinates(first_block + half * 8);
    rows[half / 2][half % 2] = tile_step(block.x + reach, block.y + reach, block.z + reach);
  }

  double sums[ROW_TILES][4][SUMS] = {};
#pragma unroll 3
  for (unsigned next = 0; next < sizes.stencil_entries; ++next) {
    StencilEntry entry = stencil[next];
    add_offset(sums, tile + tile_step(entry.x, entry.y, entry.z), rows,
               (const double2*)weights + next * SUMS * 32);
  }
#pragma unroll
  for (int part = 0; part < ROW_TILES * 4; ++part) {
    unsigned index = (first_block + part / 2 * 8) * 8 + threadIdx.x % 4 + part % 2 * 4;
    cell(blockIdx.x, index, sums[part / 4][part % 4]);
  }
}
