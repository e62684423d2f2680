// The loop around a traced pack kernel. A CUDA block takes a row: one component of one subgrid.
// Mirrors `host.rs`.

// It keeps a parameter that is indexed from being copied to each thread.
#if __CUDA_ARCH__ >= 700
#define CONSTANT const __grid_constant__
#else
#define CONSTANT const
#endif

struct Layout { unsigned stride, components, is_output, first_linked; unsigned short first[INLINE]; };
struct Neighbours { const unsigned* links; unsigned first; };

struct Component {
  const double* in_first_subgrid;
  size_t stride, subgrid;

  SKELETON double here(unsigned index) const { return in_first_subgrid[subgrid * stride + index]; }

  SKELETON double at(Neighbours neighbours, unsigned index, int x, int y, int z) const {
    int3 own = cell_coordinates(index);
    x += own.x, y += own.y, z += own.z;
    int slot = neighbour_slot(x >> 3, y >> 3, z >> 3);
    unsigned link = slot == 13 ? UNLINKED : neighbours.links[slot];
    auto clamp = [](int at) { return min(max(at, 0), 7); };
    if (link == UNLINKED) return here(cell_index(clamp(x), clamp(y), clamp(z)));
    return in_first_subgrid[(neighbours.first + link / 8) * stride + cell_index(x, y, z)];
  }
};

struct Row {
  unsigned subgrid, component;

  SKELETON unsigned place(const unsigned* table, const Layout& layout) const {
    return (layout.components > INLINE ? table[component] : layout.first[component]) * PITCH;
  }

  SKELETON Component of(const double* output, const double* field, const unsigned* table, const Layout& layout) const {
    return {(layout.is_output ? output : field) + place(table, layout), layout.stride, subgrid};
  }
};

// All loads come before any store, which the compiler could not move them past.
template <class Cell> SKELETON void for_row(double* out, Cell cell) {
  double values[512 / THREADS];
#pragma unroll
  for (int i = 0; i < 512 / THREADS; ++i) values[i] = cell(i * THREADS + threadIdx.x);
#pragma unroll
  for (int i = 0; i < 512 / THREADS; ++i) out[i * THREADS + threadIdx.x] = values[i];
}
