__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// A block for each item of 512 numbers.
extern "C" __global__ void work(const double* in, double* out, unsigned long long nanoseconds) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] + 1;
    if (nanoseconds) for (auto start = now(); now() - start < nanoseconds;) {}
}
