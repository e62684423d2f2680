extern "C" __global__ void gather_subgrids_kernel(const double* from, const unsigned* links, size_t stride, double* to) {
    unsigned link = links[blockIdx.x];
    if (link == 0xffffffff) return;
    for (size_t i = threadIdx.x; i < stride; i += blockDim.x) {
        to[blockIdx.x * stride + i] = from[link / 8 * stride + i];
    }
}
