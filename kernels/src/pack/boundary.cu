// A CUDA block takes one component of one patch. Mirrors `boundary.rs`.

struct Patch { unsigned long long start, subgrid; uchar4 corner, size; };

extern "C" __global__ void pack_boundary_kernel(const double* field, size_t stride, const unsigned* table,
                                                size_t components, const Patch* patches, double* to) {
  Patch patch = patches[blockIdx.x / unsigned(components)];
  unsigned component = blockIdx.x % unsigned(components);
  unsigned width = patch.size.x, height = patch.size.y, cells = width * height * patch.size.z;
  const double* row = field + patch.subgrid * stride + table[component] * PITCH;
  to += patch.start * components + component * cells;
  for (unsigned i = threadIdx.x; i < cells; i += THREADS) {
    unsigned line = i / width;
    to[i] = row[cell_index(patch.corner.x + i % width, patch.corner.y + line % height, patch.corner.z + line / height)];
  }
}
