extern "C" __global__ void scale(const float* x, float* y, long long size, float factor) {
  long long index = 1ll * blockIdx.x * THREADS + threadIdx.x;
  if (index < size) y[index] = x[index] * factor;
}
