#pragma once

// Marks a function that a GPU may run too.
#ifdef __CUDACC__
#define PARITY_ON_ANY_DEVICE __host__ __device__
#else
#define PARITY_ON_ANY_DEVICE
#endif
