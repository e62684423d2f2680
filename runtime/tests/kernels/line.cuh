#pragma once
#include <cstdint>

struct Line {
    float slope, offset;
    std::uint64_t len;

    template <typename T> __device__ T at(T x) const { return slope * x + offset; }
};
