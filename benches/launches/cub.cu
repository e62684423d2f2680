// The peers of `reductions.rs` and `graphs.rs`: CUB, cuBLAS and a raw CUDA graph.
//     nvcc -O3 -arch=native cub.cu -lcublas -o cub && ./cub
#include <cublas_v2.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cub/cub.cuh>
#include <vector>

void must(int status) {
  if (status) std::fprintf(stderr, "error %d\n", status), std::exit(1);
}

template <class Run> double median_microseconds(Run run) {
  std::vector<double> times(401);
  for (double& time : times) {
    auto start = std::chrono::steady_clock::now();
    run();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::nth_element(times.begin(), times.begin() + 200, times.end());
  return times[200];
}

__global__ void sines(double* x) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  x[i] = sin(double(i));
}

__global__ void add(double* x, double a) { x[threadIdx.x] += a; }

int main() {
  constexpr int MOST = 1 << 27;
  cudaStream_t stream;
  cublasHandle_t blas;
  double *x, *on_host;
  void* scratch;
  size_t scratch_bytes = 1 << 22;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  must(cublasCreate(&blas));
  must(cublasSetStream(blas, stream));
  must(cudaMalloc(&x, (2ull * MOST + 1) * sizeof(double)));
  must(cudaMalloc(&scratch, scratch_bytes));
  must(cudaMallocHost(&on_host, sizeof(double)));
  sines<<<2 * (MOST / 256), 256, 0, stream>>>(x);

  for (int len : {1000, 100000, 1000000, 10000000, MOST}) {
    auto sum_into = [&](double* to) { must(cub::DeviceReduce::Sum(scratch, scratch_bytes, x, to, len, stream)); };
    double copied = median_microseconds([&] {
      sum_into(x + 2ull * MOST);
      must(cudaMemcpyAsync(on_host, x + 2ull * MOST, sizeof(double), cudaMemcpyDeviceToHost, stream));
      must(cudaStreamSynchronize(stream));
    });
    double mapped = median_microseconds([&] { sum_into(on_host), must(cudaStreamSynchronize(stream)); });
    double dot = median_microseconds([&] { must(cublasDdot(blas, len, x, 1, x + MOST, 1, on_host)); });
    std::printf("  %9d elements: CUB's sum %7.1f µs (%7.1f into mapped memory), cuBLAS's dot %7.1f µs\n", len, copied,
                mapped, dot);
  }

  cudaGraph_t graph;
  cudaGraphExec_t exec;
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 15; ++i) add<<<1, 32, 0, stream>>>(x, 1);
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiate(&exec, graph));
  double raw = median_microseconds([&] { must(cudaGraphLaunch(exec, stream)), must(cudaStreamSynchronize(stream)); });
  std::printf("  15 kernels: a raw graph %.1f µs\n", raw);
}
