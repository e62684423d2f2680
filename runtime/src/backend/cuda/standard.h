// What device code expects of the C headers, beyond what NVRTC has built in.
#ifndef TIGERLILY_STANDARD_H
#define TIGERLILY_STANDARD_H
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
typedef unsigned long long uintptr_t;
namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::abs, ::fabs, ::sqrt, ::cbrt, ::exp, ::log, ::pow, ::sin, ::cos, ::tan, ::atan2;
using ::tanh, ::floor, ::ceil, ::fma, ::fmin, ::fmax, ::copysign, ::isnan, ::isinf, ::isfinite;
using ::asin, ::acos, ::atan, ::sinh, ::cosh, ::asinh, ::acosh, ::atanh, ::exp2, ::expm1, ::log2;
using ::log10, ::log1p, ::hypot, ::erf, ::erfc, ::tgamma, ::lgamma, ::round, ::trunc, ::rint, ::fmod;
using ::ldexp, ::frexp, ::modf, ::signbit, ::ptrdiff_t, ::intptr_t, ::uintptr_t;
}
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT32_MIN INT_MIN
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ULL
#define SIZE_MAX UINT64_MAX
#define FLT_MIN 1.17549435082228750797e-38F
#define DBL_MIN 2.22507385850720138309e-308
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_EPSILON 2.22044604925031308085e-16
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_PI 3.14159265358979323846
#endif
