/* What the CUDA runtime's headers need from a header that comes only with the CUDA compiler. */
#define __device_builtin__
#define __host__
#define __device__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __annotate__(what) __attribute__((what))
#define CUDARTAPI
