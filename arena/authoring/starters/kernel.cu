// Copies bytes. Replace it with your own kernel, and declare that one's parameters in run.py.

extern "C" __global__ void copy(const unsigned char* source, unsigned char* target, long long size) {
  long long index = 1ll * blockIdx.x * blockDim.x + threadIdx.x;
  if (index < size) target[index] = source[index];
}
