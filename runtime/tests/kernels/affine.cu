// Written as for nvcc: includes, a namespace, templates, a struct and dynamic shared memory.
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>

#include "line.cuh"

namespace shapes {

template <typename T> __device__ void reverse(Line line, T* x) {
    extern __shared__ double memory[];
    T* tile = reinterpret_cast<T*>(memory);
    uint32_t i = threadIdx.x;
    tile[i] = line.at(fabs(x[i]));
    __syncthreads();
    x[i] = tile[blockDim.x - 1 - i];
}

template <typename T> __global__ void reversed(Line line, T* x) { reverse(line, x); }

}  // namespace shapes

extern "C" __global__ void reversed_f32(Line line, float* x) { shapes::reverse(line, x); }
